# A small ensemble on Qiskit Aer, which simulates each circuit in full. For large ones, use the lightcone device.
title: Weekly CO2 at Mauna Loa, 1999, on Aer
seed: 1
ansatz:
  family: brick_wall
  qubits: 64
  layers: 2
data:
  file: data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 3
  test: 3
device:
  name: aer
ensemble:
  networks: 100
training:
  steps: 3
shots:
  policy: fixed
  residual: 64
  jacobian: 8
  measurement: 256
