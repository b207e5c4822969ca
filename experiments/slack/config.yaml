title: How loose Theorem 5.6 is
seed: 1
ansatz:
  family: brick_wall
  qubits: 128
  layers: 3
data:
  file: ../../configs/data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 8
  test: 8
ensemble:
  networks: 100
training:
  steps: 10
# A budget keeps a floor of 32 and 4 shots, so the last points of each setting fix the shots.
sweep:
  - shots: &unlimited
      policy: theorem
  - shots: &ample
      policy: theorem
      budget: 1e13
  - shots: &large
      policy: theorem
      budget: 1e9
  - shots: &small
      policy: theorem
      budget: 1e7
  - shots: &floor
      policy: fixed
      residual: 32
      jacobian: 4
      measurement: 2000
  - shots: &few
      policy: fixed
      residual: 8
      jacobian: 2
      measurement: 2000
  - shots: &single
      policy: fixed
      residual: 1
      jacobian: 1
      measurement: 2000
  - &second
    shots: *unlimited
    seed: 2
    ansatz:
      family: brick_wall
      qubits: 64
      layers: 2
    data:
      file: ../data/diabetes.csv
      features: [age, bmi, bp]
      target: progression
      train: 6
      test: 8
    training:
      steps: 5
  - <<: *second
    shots: *ample
  - <<: *second
    shots: *large
  - <<: *second
    shots: *small
  - <<: *second
    shots: *floor
  - <<: *second
    shots: *few
  - <<: *second
    shots: *single
