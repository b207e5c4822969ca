"""Qiskit circuits and OpenQASM 3 programs as ansätze."""
