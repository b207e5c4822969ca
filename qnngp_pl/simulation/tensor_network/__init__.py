"""Simulation by contracting each light cone as a tensor network."""
