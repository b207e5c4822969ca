# 300 networks of 128 qubits learn one year of CO2 measurements, with finite shots, on the light-cone simulator.
title: Weekly CO2 at Mauna Loa, 1999
seed: 1
ansatz:
  family: brick_wall
  qubits: 128
  layers: 3
data:
  file: data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 8
  test: 40
device:
  name: lightcone
ensemble:
  networks: 300
training:
  steps: 8
  eta0: auto
  measure_at: [0, 2]
# Theorem 5.6's schedule, at the least slack that fits this many executions. Without a budget it runs at slack 1.
shots:
  policy: theorem
  delta: 0.1
  budget: 1e8
