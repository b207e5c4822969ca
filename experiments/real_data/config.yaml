title: Regression and classification on public data
seed: 1
ansatz:
  family: brick_wall
  qubits: 768
  layers: 3
  frequency: auto
ensemble:
  networks: 30
training:
  steps: 100
shots:
  policy: exact
sweep:
  - data: &diabetes
      file: ../data/diabetes.csv
      target: progression
      train: 100
      test: 300
  - data: *diabetes
    ansatz.frequency: 0.3
    training.steps: 2000
  - data:
      file: ../data/penguins.csv
      target: body_mass_g
      train: 100
      test: 240
  - data:
      file: ../data/co2.csv
      target: co2_ppm
      train: 100
      test: 300
      split: random
  - data:
      file: ../data/breast_cancer.csv
      target: malignant
      classes: true
      train: 100
      test: 300
  - data:
      file: ../../configs/data/iris.csv
      target: species
      train: 60
      test: 90
