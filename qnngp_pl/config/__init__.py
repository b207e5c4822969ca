"""Configs: their keys, YAML loading, the ansatz that they name, and the starters."""
