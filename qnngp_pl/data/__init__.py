"""Data files: reading, validating and splitting tables."""
