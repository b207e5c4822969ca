title: The regularised loss on both sides of its threshold
seed: 1
ansatz:
  family: brick_wall
  qubits: 8
  layers: 3
data:
  file: ../../configs/data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 4
  test: 0
ensemble:
  networks: 50
training:
  steps: 1000
  loss: regularised
shots:
  policy: exact
sweep:
  - training.penalty: 1e-4
  - training.penalty: 1e-3
  - training.penalty: 3e-3
  - training.penalty: 0.01
  - training.penalty: 0.03
  - training.penalty: 0.1
  - training.penalty: 1
  - &second
    training.penalty: 1e-4
    seed: 2
    ansatz:
      family: brick_wall
      qubits: 3
      layers: 4
    data:
      file: ../data/breast_cancer.csv
      features: [radius, texture, concavity]
      target: malignant
      train: 16
      test: 0
  - <<: *second
    training.penalty: 1e-3
  - <<: *second
    training.penalty: 3e-3
  - <<: *second
    training.penalty: 0.01
  - <<: *second
    training.penalty: 0.03
  - <<: *second
    training.penalty: 0.1
  - <<: *second
    training.penalty: 1
