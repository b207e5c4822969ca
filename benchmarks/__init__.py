"""Speed, memory and statistical accuracy. Run with `python -m benchmarks`."""

import os

# Aer and BLAS would otherwise start a thread per core, which adds overhead when the process is pinned to one core.
os.environ["OMP_NUM_THREADS"] = "1"
