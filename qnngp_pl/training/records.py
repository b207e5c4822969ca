"""Per-network records of training steps."""

from collections.abc import Sequence

import numpy as np

type StepRecord = dict[str, np.ndarray]
"""Named arrays whose first axis is the network. In a *history*, an axis of steps comes before it."""

TRAINING_OUTPUTS = "training_outputs"
"""The key of the measured training outputs, in shape (networks, n), in a step's record. The history omits it."""


def concatenate_records(chunks: Sequence[StepRecord]) -> StepRecord:
    """Concatenate the records of consecutive ``chunks`` along the network axis."""
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def stack_records(records: Sequence[StepRecord]) -> StepRecord:
    """Stack the ``records`` of consecutive steps along a new first axis.

    Keys that the first record lacks, as in a run that an earlier release started, are omitted.
    """
    return {name: np.array([record[name] for record in records]) for name in (records[0] if records else ())}
