title: ''
seed: 0
ansatz: {family: brick_wall, qubits: 6, layers: 2, ring: false, two_scale: false}
data:
  file: data.csv
  features: [a, b]
  target: y
  train: 3
  test: 2
  grid: 0
  split: first
  scale: true
  decimal: .
device:
  name: lightcone
  price_per_minute: 96.0
  mode: job
  dynamical_decoupling: false
  twirling: false
  accept_failed: []
  accept_bad_chip: false
  side_by_side: false
rehearsal: {error_factor: 1.0, angles: 0.0, drift: 0.0, idle: 0.0, 
    correlated_readout: 0.0, dead_qubits: 0, dead_from: 0, missing_entanglers: 0,
  weak_signal: 0.9}
ensemble: {networks: 4, initial_scale: 1.0}
training:
  steps: 2
  eta0: auto
  flow: true
  track: true
  measure_at: [0]
  loss: squared
shots: {policy: exact, delta: 0.1, theorem: '5.6', target_loss: 1e-08, tolerance: 
    0.1}
