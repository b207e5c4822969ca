"""Conversion of PennyLane, Qiskit and OpenQASM circuits to the internal representation."""
