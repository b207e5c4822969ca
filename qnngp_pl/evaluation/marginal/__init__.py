"""The marginal test of samples against a Gaussian."""
