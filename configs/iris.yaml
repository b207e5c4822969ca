# Three classes, named in a CSV file. Each network has an output per class, and all three share their shots.
title: Fisher's irises
seed: 0
ansatz:
  family: brick_wall
  qubits: 576
  layers: 3
  frequency: auto
data:
  file: data/iris.csv
  target: species
  train: 60
  test: 90
ensemble:
  networks: 250
training:
  steps: 30
shots:
  policy: exact
