title: Chip noise and shots on heavy-hex calibrations
seed: 1
ansatz:
  family: hardware_native
  qubits: 120
  layers: 3
  frequency: 1.5
data:
  file: ../../configs/data/co2_1999.csv
  features: [day]
  target: co2_ppm
  train: 4
  test: 3
device:
  name: lightcone
ensemble:
  networks: 400
training:
  steps: 10
  measure_at: [0]
shots:
  budget: 2e7
sweep:
  - device.backend: fake_fez
  - device.backend: fake_torino
  - device.backend: fake_marrakesh
  - device.backend: fake_fez
    shots.budget: 2e6
  - device.backend: fake_torino
    seed: 2
    ansatz:
      family: hardware_native
      layers: 4
    data:
      file: ../data/diabetes.csv
      features: [age, bmi, bp]
      target: progression
      train: 4
      test: 6
    training.steps: 5
