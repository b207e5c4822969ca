# The approach to the GP over four widths, within the ten free minutes of IBM's Open plan.
# Rehearse it for free:  qnngp run ibm_widths.yaml --out runs/widths --set device.name=lightcone --set device.backend=fake_fez
title: The approach to the GP, from 6 to 54 qubits
seed: 1
ansatz:
  family: brick_wall
  qubits: 6
  layers: 3
data:
  file: data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 3
  test: 2
# Narrow networks share each shot, so they cost less than wide ones.
device:
  name: ibm
  backend: ibm_fez
  max_qpu_seconds: 600
  side_by_side: true
ensemble:
  networks: 120
training:
  steps: 2
  eta0: auto
  measure_at: [0]
shots:
  policy: fixed
  residual: 256
  jacobian: 16
  measurement: 512
sweep:
  ansatz.qubits: [6, 12, 26, 54]
