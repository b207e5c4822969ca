"""numba decorators, SIMD types and threading for the compiled functions."""
