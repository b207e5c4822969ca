"""Kernel time, thread speedup, scaling, peak memory and command latency, on two cores."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import qnngp_pl as qg
from benchmarks.timing import format_duration, format_ratio, limit_cores, measure_command, measure_seconds

CONFIG_DIRECTORY = Path(__file__).parent.parent / "configs"
QUICKSTART_CONFIG = CONFIG_DIRECTORY / "quickstart.yaml"


class TableRow(NamedTuple):
    """The description of a ``workload`` and its formatted ``measurement``."""

    workload: str
    measurement: str


_measure_command = partial(measure_command, OMP_NUM_THREADS="2")


def _time_training(
    qubit_count: int = 200, network_count: int = 100, shots: tuple[int, int] | None = (24, 4), steps: int = 5
) -> float:
    """Return the wall time to build an ansatz and train its networks."""

    def train_networks() -> None:
        ansatz = qg.brick_wall(qubit_count, 3)
        weights = ansatz.random_weights(network_count, seed=0)
        qg.train(ansatz, weights, np.linspace(0, np.pi, 4), [0.1, -0.2, 0.3, 0], steps=steps, shots=shots)

    return measure_seconds(train_networks, 1, warm_up=False)


def _time_kernels(layer_count: int) -> float:
    """Return the wall time to build an ansatz and compute its kernels."""
    return measure_seconds(lambda: qg.kernels(qg.brick_wall(156, layer_count), np.linspace(0, np.pi, 100)))


def _measure_time_ratio(time_slow: Callable[[], float], time_fast: Callable[[], float]) -> str:
    """Format the median and range of nine time ratios. The calls alternate so that both see the same system load."""
    ratios = [time_slow() / time_fast() for _ in range(9)]
    return f"{format_ratio(float(np.median(ratios)))} ({min(ratios):.1f} to {max(ratios):.1f})"


def _measure_kernels() -> Iterator[TableRow]:
    for layer_count in (3, 4):
        yield TableRow(
            f"Exact kernels, 156 qubits, 100 inputs, {layer_count} layers", format_duration(_time_kernels(layer_count))
        )


def _measure_thread_speedup() -> Iterator[TableRow]:
    deep_ansatz = qg.brick_wall(100, 6)
    weights = deep_ansatz.random_weights(1000, seed=0)
    inputs = np.linspace(0, np.pi, 8)

    def time_sampling() -> float:
        return measure_seconds(lambda: qg.sample(deep_ansatz, weights, inputs), 1)

    for name, time_on_two_cores in (
        ("`qg.sample`, exact, 6 layers", time_sampling),
        ("`qg.train` with shots", partial(_time_training, network_count=400)),
        ("`qg.train`, exact", partial(_time_training, network_count=1000, shots=None, steps=40)),
    ):
        time_on_one_core = limit_cores(1)(time_on_two_cores)
        yield TableRow(f"Two cores against one: {name}", _measure_time_ratio(time_on_one_core, time_on_two_cores))


def _measure_scaling() -> Iterator[TableRow]:
    for name, time_scaled in (
        ("qubits", partial(_time_training, qubit_count=2000)),
        ("networks", partial(_time_training, network_count=1000)),
        ("shots", partial(_time_training, shots=(240, 40))),
    ):
        yield TableRow(f"Training with ten times the {name}", _measure_time_ratio(time_scaled, _time_training))


def _measure_latency() -> Iterator[TableRow]:
    """Yield the wall times of commands that should return immediately."""
    invalid_arguments = ["run", QUICKSTART_CONFIG, "--set", "sede=1"]
    plan_arguments = ["plan", CONFIG_DIRECTORY / "ibm_open_plan.yaml", "--set", "device.backend=fake_fez"]
    for name, command in (
        ("`qnngp --help`", partial(_measure_command, "--help")),
        ("A config error", partial(_measure_command, *invalid_arguments, code=2)),
        ("`qnngp plan` for a 156-qubit chip", partial(_measure_command, *plan_arguments)),
    ):
        yield TableRow(name, format_duration(measure_seconds(command, 3)))


def _measure_runs(output_directory: Path) -> Iterator[TableRow]:
    """Yield the resource usage of full runs. The first quickstart fills an empty JIT cache for the second."""
    for name in ("first", "second"):
        usage = _measure_command(
            "run",
            QUICKSTART_CONFIG,
            "--out",
            output_directory / name,
            NUMBA_CACHE_DIR=str(output_directory / "compiled"),
        )
        yield TableRow(f"The {name} quickstart", format_duration(usage.seconds))
    overrides = [
        "ansatz.qubits=10000",
        "ensemble.networks=1000",
        "data.train=4",
        "data.test=4",
        "training={steps: 2}",
        "shots={policy: fixed, residual: 8, jacobian: 2, measurement: 16}",
    ]
    usage = _measure_command(
        "run", QUICKSTART_CONFIG, "--out", output_directory / "large", *(f"--set={override}" for override in overrides)
    )
    measured = f"{usage.gigabytes:.2f} GB, {format_duration(usage.seconds)}"
    yield TableRow("A run of 10,000 qubits by 1,000 networks, 2 steps with shots", measured)


def measure() -> pd.DataFrame:
    """Tabulate all measurements of this module."""
    with limit_cores(2), tempfile.TemporaryDirectory() as output_directory:
        table = [*_measure_latency(), *_measure_runs(Path(output_directory))]
        # Trigger JIT compilation in this process before timing.
        _time_training(qubit_count=4, network_count=4)
        _time_training(qubit_count=4, network_count=4, shots=None)
        table += [*_measure_kernels(), *_measure_thread_speedup(), *_measure_scaling()]
    return pd.DataFrame(table, columns=["Work", "Measured"])
