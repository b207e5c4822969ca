"""A chip as plain data: its couplers, its calibration, and layouts of circuits on it."""
