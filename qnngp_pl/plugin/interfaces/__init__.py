"""A batch as a differentiable function of autograd, torch or JAX."""
