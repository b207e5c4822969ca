"""The measured outputs of an ensemble, with the steps and inputs at which they exist."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Observations:
    """The outputs that are evaluated, in the units of their predictions. Only what was measured is present.

    With several outputs per input, the axis of inputs has an entry for each output, input by input.

    Attributes:
        samples: the outputs by step, in shape (networks, inputs), in ascending order of steps
        sample_shots: the shot count of each sample, or None if they are exact
        initial_outputs: the outputs before training, in shape (networks, inputs). The paired test needs them
        initial_shots: the shot count of each initial output, or None if they are exact
        training_outputs: the outputs that drove each step, in shape (steps, networks, training inputs), if recorded
        is_from_qpu: whether real hardware measured them. Without an audit, they then cannot refute the theory
    """

    samples: Mapping[float, np.ndarray]
    sample_shots: int | None = None
    initial_outputs: np.ndarray | None = None
    initial_shots: int | None = None
    training_outputs: np.ndarray | None = None
    is_from_qpu: bool = False

    @property
    def last_step(self) -> float:
        """The last step that has samples."""
        return max(self.samples)

    @property
    def input_count(self) -> int:
        """The number of inputs that have samples."""
        return self.samples[self.last_step].shape[1]

    def map_outputs(self, transform: Callable[[np.ndarray, float], np.ndarray]) -> Self:
        """Return a copy in which each (networks, inputs) array of a step is ``transform(outputs, step)``."""
        samples = {step: transform(outputs, step) for step, outputs in self.samples.items()}
        initial_outputs = None if self.initial_outputs is None else transform(self.initial_outputs, 0)
        training_outputs = self.training_outputs
        if training_outputs is not None:
            training_outputs = np.array([transform(outputs, step) for step, outputs in enumerate(training_outputs)])
        return replace(self, samples=samples, initial_outputs=initial_outputs, training_outputs=training_outputs)
