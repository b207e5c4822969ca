"""Simulation by propagating observables backwards as sums of Pauli strings."""
