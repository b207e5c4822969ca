title: The controls that must fail
seed: 1
data:
  file: ../../configs/data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 6
  test: 6
ensemble:
  networks: 1000
training:
  steps: 10
  measure_at: [0]
shots:
  policy: exact
# The chain of 8 qubits separates the ladder's cones from its width.
sweep:
  - ansatz:
      family: ghz
      qubits: 12
    training:
      steps: 0
  - ansatz: &ladder
      family: ladder
      qubits: 8
      layers: 3
  - ansatz: &narrow
      family: brick_wall
      qubits: 8
      layers: 3
  - ansatz: &wide
      family: brick_wall
      qubits: 256
      layers: 3
  - ansatz:
      family: ghz
      qubits: 6
    training:
      steps: 0
    seed: 2
    data: &diabetes
      file: ../data/diabetes.csv
      features: [age, bmi, bp]
      target: progression
      train: 3
      test: 9
  - ansatz: *ladder
    seed: 2
    data: *diabetes
  - ansatz: *narrow
    seed: 2
    data: *diabetes
  - ansatz: *wide
    seed: 2
    data: *diabetes
