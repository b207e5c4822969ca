"""Time and memory to evaluate an imported circuit at new inputs."""

import math
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pennylane as qml

import qnngp_pl as qg
from benchmarks.timing import format_duration, limit_cores

QUBIT_COUNT = 200
FEATURE_COUNT = 4
LAYER_COUNT = 3
ROW_COUNT = 4096

ENCODINGS = {
    "`0.7 * x`": lambda value: 0.7 * value,
    "`np.arcsin(x)`": np.arcsin,
    "`math.asin(float(x))`": lambda value: math.asin(float(value)),
}


def build_ansatz(encode: Callable) -> qg.Ansatz:
    """Import a brick wall, written gate by gate, in which every data gate has its own angle."""

    def circuit(weights, x):
        for layer in range(LAYER_COUNT - 1):
            for qubit in range(QUBIT_COUNT):
                qml.RY(weights[layer, qubit], qubit)
                qml.RX(encode(x[qubit % FEATURE_COUNT] * (1 - (layer + qubit / QUBIT_COUNT) / 4)), qubit)
            for qubit in range(layer % 2, QUBIT_COUNT - 1, 2):
                qml.CZ([qubit, qubit + 1])
        qml.AngleEmbedding(weights[-1], range(QUBIT_COUNT), "Y")

    return qg.from_pennylane(circuit, (LAYER_COUNT, QUBIT_COUNT), FEATURE_COUNT)


def measure_seconds(evaluate: Callable, row_count: int, generator: np.random.Generator) -> float:
    """Return the median CPU time of three calls after a first one. Every call gets new rows."""
    times = []
    for _ in range(4):
        rows = generator.uniform(-1, 1, (row_count, FEATURE_COUNT))
        start = time.process_time()
        evaluate(rows)
        times.append(time.process_time() - start)
    return float(np.median(times[1:]))


def measure_peak_bytes(evaluate: Callable, row_count: int, generator: np.random.Generator) -> int:
    """Return the peak of the memory that one call allocates through Python and NumPy."""
    tracemalloc.start()
    evaluate(generator.uniform(-1, 1, (row_count, FEATURE_COUNT)))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes


def measure() -> pd.DataFrame:
    """Time each encoding through a QNode and through ``qg.sample``."""
    generator = np.random.default_rng(0)
    records = []
    with limit_cores(1):
        for name, encode in ENCODINGS.items():
            ansatz = build_ansatz(encode)
            weights = ansatz.random_weights(seed=0)
            calls = {
                "QNode": qg.qnode(ansatz, qml.device("qnngp.lightcone")),
                "`qg.sample`": partial(qg.sample, ansatz),
            }
            for call_name, call in calls.items():
                evaluate = partial(call, weights)
                record = {"Encoding": name, "Through": call_name}
                for row_count in (ROW_COUNT, 10 * ROW_COUNT):
                    seconds = measure_seconds(evaluate, row_count, generator)
                    megabytes = measure_peak_bytes(evaluate, row_count, generator) / 1e6
                    record[f"{row_count:,} rows"] = f"{format_duration(seconds)}, {megabytes:.0f} MB"
                records.append(record)
    return pd.DataFrame(records)
