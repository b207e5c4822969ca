"""Joint shots, and their means and variances."""
