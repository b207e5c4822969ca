"""The input of a report: a run's results as plain data, independent of its run directory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from qnngp_pl.audit.audit import Audit
from qnngp_pl.config.sections import Config
from qnngp_pl.data.dataset import Dataset
from qnngp_pl.evaluation.measured_kernel import MeasuredKernel
from qnngp_pl.evaluation.paired_test import Paired
from qnngp_pl.evaluation.results import Fit
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.statistics.intervals import Interval
from qnngp_pl.theory.bounds.diagnosis import Diagnosis
from qnngp_pl.theory.bounds.initial import BoundCheck
from qnngp_pl.training.plan import TrainingPlan
from qnngp_pl.training.records import StepRecord
from qnngp_pl.utils.files import Json


@dataclass(frozen=True)
class RunResults:
    """One run's results. Each field is the attribute of the same name of a ``Run`` or its ``Experiment``.

    Samples have the shape (networks, inputs * outputs), in input-major order.
    """

    config: Config
    dataset: Dataset
    plan: TrainingPlan
    diagnosis: Diagnosis
    samples_at: dict[int, np.ndarray]
    fits: dict[int, Fit]
    paired: Paired | None
    kernel: MeasuredKernel | None
    ideal: Gaussian | None
    damping: Interval | None
    audit: Audit | None
    layouts: Sequence[Sequence[int]]
    jobs: pd.DataFrame
    history: StepRecord
    tracked: StepRecord
    bounds: list[BoundCheck]
    summary: Json

    @property
    def samples(self) -> np.ndarray:
        """The measured outputs after the last step."""
        return self.samples_at[self.plan.steps]

    @property
    def fit(self) -> Fit:
        """The fit of ``samples`` to the predicted Gaussian process."""
        return self.fits[self.plan.steps]


class PointResults(NamedTuple):
    """One point of a sweep: its swept ``values``, its ``directory_name`` and the results of its ``run``."""

    values: Json
    directory_name: str
    run: RunResults
