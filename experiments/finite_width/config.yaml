title: Chain on CO2
seed: 1
ansatz:
  family: brick_wall
  layers: 3
data:
  file: ../../configs/data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 4
  test: 6
training:
  steps: 4
shots:
  policy: exact
sweep:
  - ansatz.qubits: 8
    ensemble.networks: 10000
  - ansatz.qubits: 16
    ensemble.networks: 10000
  - ansatz.qubits: 32
    ensemble.networks: 10000
  - ansatz.qubits: 64
    ensemble.networks: 10000
  - ansatz.qubits: 128
    ensemble.networks: 10000
  - ansatz.qubits: 256
    ensemble.networks: 10000
  - ansatz.qubits: 512
    ensemble.networks: 8000
  - ansatz.qubits: 1024
    ensemble.networks: 4000
  - ansatz.qubits: 4096
    ensemble.networks: 1000
  - &second
    title: Heavy hex on diabetes
    ansatz.family: heavy_hex
    data:
      file: ../data/diabetes.csv
      features: [age, bmi, bp, s5]
      target: progression
      train: 8
      test: 6
    training.steps: 8
    ansatz.qubits: 8
    ensemble.networks: 5000
  - <<: *second
    ansatz.qubits: 32
    ensemble.networks: 5000
  - <<: *second
    ansatz.qubits: 64
    ensemble.networks: 5000
  - <<: *second
    ansatz.qubits: 128
    ensemble.networks: 5000
  - <<: *second
    ansatz.qubits: 256
    ensemble.networks: 5000
  - <<: *second
    ansatz.qubits: 1024
    ensemble.networks: 2000
  - <<: *second
    ansatz.qubits: 4096
    ensemble.networks: 400
