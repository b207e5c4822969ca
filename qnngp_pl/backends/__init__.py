"""Backends, which run a circuit on an array of angles and return measurements."""
