title: Lazy training against width
seed: 1
ansatz:
  family: brick_wall
  layers: 3
data:
  file: ../../configs/data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 6
  test: 6
ensemble:
  networks: 100
training:
  steps: 20
  track: true
  measure_at: [0]
shots:
  policy: exact
sweep:
  - ansatz.qubits: 16
  - ansatz.qubits: 64
  - ansatz.qubits: 256
  - ansatz.qubits: 512
  - ansatz.qubits: 1024
  - ansatz.qubits: 4096
  - &flow
    ansatz.family: heavy_hex
    data:
      file: ../data/diabetes.csv
      features: [age, bmi, bp, s5]
      target: progression
      train: 4
      test: 4
    training:
      steps: 6
      track: true
      flow: true
    ansatz.qubits: 16
  - <<: *flow
    ansatz.qubits: 64
  - <<: *flow
    ansatz.qubits: 256
  - <<: *flow
    ansatz.qubits: 512
  - <<: *flow
    ansatz.qubits: 1024
  - <<: *flow
    ansatz.qubits: 4096
