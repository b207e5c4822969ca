"""Random Gaussians, and samplers that deviate from a standard normal in one moment."""

import numpy as np

import qnngp_pl as qg


def generate_gaussian(rng, size, rank=None, **options):
    factor = rng.normal(size=(size, rank or 2 * size))
    return qg.Gaussian(rng.normal(size=size), factor @ factor.T / factor.shape[1], **options)


def sample_scale_mixture(rng, shape):
    """Sample with variances of 1 ± sqrt(2/3), which give unit variance and an excess kurtosis of 2."""
    return rng.normal(size=shape) * np.sqrt(1 + rng.choice([-1, 1], (shape[0], 1)) * np.sqrt(2 / 3))


ALTERNATIVES = {
    "mean": lambda rng, shape: rng.normal(size=shape) + [0.3, 0, 0],
    "variance": lambda rng, shape: rng.normal(size=shape) * [1, 1.3**0.5, 1],
    "correlation": lambda rng, shape: rng.multivariate_normal(np.zeros(3), 0.7 * np.eye(3) + 0.3, shape[0]),
    "kurtosis": sample_scale_mixture,
    "kurtosis of -2": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
}
