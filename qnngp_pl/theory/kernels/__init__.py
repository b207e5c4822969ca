"""The covariance and the tangent kernel of an ansatz."""
