"""The entry point of ``python -m qnngp_pl``."""

from qnngp_pl.cli import main

main()
