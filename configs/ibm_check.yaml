# Two jobs and a few QPU seconds: checks the account and the layout, and measures what IBM charges for a row of angles.
# The jobs have equally many executions, in 5,120 rows and in 640. Eight networks are too few for a verdict.
title: First check on hardware
seed: 1
ansatz:
  family: hardware_native
  qubits: 120
  layers: 3
data:
  file: data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 40
  test: 0
device:
  name: ibm
  backend: ibm_fez
  max_qpu_seconds: 60
ensemble:
  networks: 8
training:
  steps: 1
shots:
  policy: fixed
  residual: 2
  jacobian: 1
  measurement: 16
