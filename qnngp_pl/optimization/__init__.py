"""Losses, optimizers and distributions of initial weights. They act on arrays, independent of circuit and backend."""
