"""Execution of experiments, resuming from the state of their run directories."""
