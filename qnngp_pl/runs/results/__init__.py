"""A run's results: loading, evaluation, predictions and datasets."""
