title: The GP at initialisation
seed: 1
data: {file: ../../configs/data/co2_1999.csv, features: [day], target: co2_ppm, train: 4, test: 0}
ensemble: {networks: 4000}
training: {steps: 0}
shots: {policy: exact}
sweep:
  - {ansatz: {family: brick_wall, qubits: 4, layers: 3}}
  - {ansatz: {family: brick_wall, qubits: 16, layers: 3}}
  - {ansatz: {family: brick_wall, qubits: 36, layers: 3}}
  - {ansatz: {family: brick_wall, qubits: 64, layers: 3}}
  - {ansatz: {family: brick_wall, qubits: 144, layers: 3}}
  - {ansatz: {family: grid, rows: 2, columns: 2, layers: 4}}
  - {ansatz: {family: grid, rows: 4, columns: 4, layers: 4}}
  - {ansatz: {family: grid, rows: 6, columns: 6, layers: 4}}
  - {ansatz: {family: grid, rows: 8, columns: 8, layers: 4}}
  - {ansatz: {family: grid, rows: 12, columns: 12, layers: 4}}
  - {ansatz: {family: heavy_hex, qubits: 4, layers: 4}}
  - {ansatz: {family: heavy_hex, qubits: 16, layers: 4}}
  - {ansatz: {family: heavy_hex, qubits: 36, layers: 4}}
  - {ansatz: {family: heavy_hex, qubits: 64, layers: 4}}
  - {ansatz: {family: heavy_hex, qubits: 144, layers: 4}}
