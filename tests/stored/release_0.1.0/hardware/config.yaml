title: ''
seed: 0
ansatz: {family: brick_wall, qubits: 6, layers: 2, ring: false}
data:
  file: data.csv
  features: [day]
  target: co2_ppm
  train: 2
  test: 1
  grid: 0
  split: first
  scale: true
  decimal: .
device: {name: ibm, backend: ibm_guadalupe, max_qpu_seconds: 100.0, 
    price_per_minute: 96.0, mode: job, dynamical_decoupling: false, twirling: 
    false}
ensemble: {networks: 4, initial_scale: 1.0}
training:
  steps: 2
  eta0: auto
  flow: false
  track: false
  measure_at: []
  loss: squared
shots: {policy: fixed, delta: 0.1, theorem: '5.6', target_loss: 1e-08, residual: 
    8, jacobian: 4, tolerance: 0.1, measurement: 16}
