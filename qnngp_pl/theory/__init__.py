"""Kernels, the predicted Gaussian process and the paper's bounds."""
