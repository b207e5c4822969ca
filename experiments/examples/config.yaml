title: The width that more examples need
seed: 1
ansatz:
  family: brick_wall
  qubits: 512
  layers: 3
data:
  file: ../data/diabetes.csv
  features: [age, sex, bmi, bp, s1, s2, s3, s4, s5, s6]
  target: progression
  test: 16
ensemble:
  networks: 60
training:
  steps: 20
shots:
  policy: exact
# 0.3 is the default for ten features. At 2, the kernel is nearly the identity.
sweep:
  ansatz.frequency: [0.15, 0.3, 0.6, 2]
  data.train: [4, 8, 16, 32, 64]
