title: Depth that grows with the width
seed: 1
data:
  file: ../../configs/data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 3
  test: 3
ensemble:
  networks: 200
training:
  steps: 3
shots:
  policy: exact
sweep:
  - title: "Chain, ε = 0.25"
    ansatz:
      qubits: 16
      layers: 3
  - title: "Chain, ε = 0.25"
    ansatz:
      qubits: 256
      layers: 4
  - title: "Chain, ε = 0.25"
    ansatz:
      qubits: 4096
      layers: 5
  - title: "Chain, ε = 1"
    ansatz:
      qubits: 16
      layers: 4
  - title: "Chain, ε = 1"
    ansatz:
      qubits: 32
      layers: 5
  - title: "Chain, ε = 1"
    ansatz:
      qubits: 64
      layers: 6
  - title: "Chain, ε = 1"
    ansatz:
      qubits: 256
      layers: 8
  - title: "Chain, ε = 1"
    ansatz:
      qubits: 1024
      layers: 10
  - title: "Chain, ε = 2"
    ansatz:
      qubits: 16
      layers: 8
  - title: "Chain, ε = 2"
    ansatz:
      qubits: 32
      layers: 10
  - title: "Chain, ε = 2"
    ansatz:
      qubits: 64
      layers: 12
  - title: "Lattice, ε = 1"
    ansatz:
      family: grid
      rows: 4
      columns: 4
      layers: 4
  - title: "Lattice, ε = 1"
    ansatz:
      family: grid
      rows: 8
      columns: 8
      layers: 6
  - title: "Lattice, ε = 1"
    ansatz:
      family: grid
      rows: 16
      columns: 16
      layers: 8
  - title: "Lattice, ε = 0.125"
    ansatz:
      family: grid
      rows: 4
      columns: 8
      layers: 3
  - title: "Lattice, ε = 0.125"
    ansatz:
      family: grid
      rows: 64
      columns: 128
      layers: 4
