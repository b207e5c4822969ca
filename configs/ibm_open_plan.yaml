# A whole study within the ten free minutes of IBM's Open plan. Run ibm_check.yaml first.
# Rehearse it for free:  qnngp run ibm_open_plan.yaml --out runs/rehearsal --set device.name=lightcone --set device.backend=fake_fez
title: A trained GP on 120 qubits
seed: 1
# One connected chain, with branches if the chip has no chain that long.
# Its two scales make the tangent kernel differ from the covariance.
ansatz:
  family: hardware_chain
  qubits: 120
  layers: 3
  two_scale: true
data:
  file: data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 4
  test: 3
device:
  name: ibm
  backend: ibm_fez
  max_qpu_seconds: 600
ensemble:
  networks: 200
# Early steps tell theories apart best, and each network is paired with its measured start.
training:
  steps: 3
  eta0: auto
  measure_at: [0]
shots:
  policy: fixed
  residual: 160
  jacobian: 4
  measurement: 200
