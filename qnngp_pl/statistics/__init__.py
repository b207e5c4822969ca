"""Gaussian distributions and sample statistics, independent of quantum circuits."""
