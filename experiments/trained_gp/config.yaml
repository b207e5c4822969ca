title: The trained GP through time
ensemble:
  networks: 1000
training:
  steps: 30
  measure_at: [0, 1, 2, 4, 8]
shots:
  policy: exact
sweep:
  - seed: 1
    ansatz:
      family: brick_wall
      qubits: 512
      layers: 3
    data:
      file: ../../configs/data/co2_1999.csv
      features: [day]
      target: co2_ppm
      train: 8
      test: 40
      grid: 100
  - seed: 2
    ansatz:
      family: heavy_hex
      qubits: 128
      layers: 3
    data:
      file: ../data/diabetes.csv
      features: [age, sex, bmi, bp, s1, s2, s3, s4, s5, s6]
      target: progression
      train: 24
      test: 60
