"""Selection of the training and test rows of a table."""

import numpy as np

from qnngp_pl.utils.columns import is_constant
from qnngp_pl.utils.rng import RandomStream, StreamPurpose


def _take_nearest(order: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the entries of ``order`` at the indices nearest to the fractional ``positions``."""
    return order[np.floor(positions + 0.5).astype(int)]


def _stratify_order(order: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Reorder ``order`` so that it starts with one row per class, and each prefix keeps the class proportions."""
    relative_ranks = np.empty(len(order))
    for class_index in np.unique(classes):
        members = np.flatnonzero(classes[order] == class_index)
        relative_ranks[members] = np.arange(len(members)) / len(members)
    return order[np.argsort(relative_ranks, kind="stable")]


def select_split_rows(
    features: np.ndarray, classes: np.ndarray | None, split: str, train_count: int, test_count: int, seed: int
) -> np.ndarray:
    """Return the indices of the training rows, then of the test rows. The former are independent of ``test_count``."""
    if split == "first":
        return np.arange(train_count + test_count)
    if split == "random" or (split == "auto" and (features.shape[1] > 1 or classes is not None)):
        order = RandomStream(seed, (StreamPurpose.SPLIT,)).create_generator().permutation(len(features))
        return (order if classes is None else _stratify_order(order, classes))[: train_count + test_count]
    order = np.arange(len(features)) if is_constant(features)[0] else np.argsort(features[:, 0], kind="stable")
    training_rows = _take_nearest(order, np.linspace(0, len(order) - 1, train_count))
    remaining_rows = order[~np.isin(order, training_rows)]
    midpoints = (np.arange(test_count) + 0.5) * len(remaining_rows) / max(test_count, 1) - 0.5
    return np.concatenate([training_rows, _take_nearest(remaining_rows, midpoints)])
