"""Simulation by state vectors, with adjoint derivatives."""
