"""The numerical studies. Run one with `python -m experiments NAME`."""
