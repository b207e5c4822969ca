"""The maximum growth of depth with width, and training at such depths."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import qnngp_pl as qg
from experiments.estimates import Estimate, fit_power_law, measure_width_error
from qnngp_pl.report.figures.style import create_panels

TINY_OVERRIDES = {"sweep": {"ansatz.qubits": [8, 16]}, "ansatz.layers": 2, "ensemble.networks": 10}

TOPOLOGIES = {
    "chain": (lambda layer_count, seed: qg.brick_wall(48, layer_count, seed=seed, ring=True), range(2, 13)),
    "lattice": (lambda layer_count, seed: qg.grid(12, 12, layer_count, seed=seed), range(2, 9)),
}
"""For each topology, a builder of circuits with small boundary effects, and the depths to measure."""

ENCODING_COUNT = 8
INPUTS = np.linspace(0, np.pi, 4)

MAX_DECAY_EXPONENTS = {"3.14 and 5.6": 1 / 3, "4.24 and 5.12": 1 / 5}
"""With ``N² = m^(1 - a)`` and logarithmic light cones, the theorems' hypotheses hold for ``a`` below these values."""


def _compute_variance_per_qubit(topology: str, layer_count: int) -> Estimate:
    """Return N(m)² / m from exact kernels, averaged over encodings and inputs."""
    variances = [
        qg.kernels(TOPOLOGIES[topology][0](layer_count, seed), INPUTS).prior_variance for seed in range(ENCODING_COUNT)
    ]
    return Estimate.from_mean(np.array(variances))


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame, pd.DataFrame]:
    """Return the figure, the table of depth limits and the table of training runs."""
    figure, (left, right) = create_panels(1, 2, 2.8)
    limits = []
    for topology, (_, all_depths) in TOPOLOGIES.items():
        depths = np.array(all_depths[: max(run.ansatz.layers for run in sweep.runs) + 1])
        values, errors = np.transpose([_compute_variance_per_qubit(topology, layer_count) for layer_count in depths])
        left.errorbar(depths, values, errors, label=topology)
        _, bits_per_layer = fit_power_law(0.5**depths, values, errors)
        halves = np.array_split(np.arange(len(depths)), [(len(depths) + 1) // 2])
        halves[1] = np.r_[halves[0][-1], halves[1]]
        factors = [(values[half[-1]] / values[half[0]]) ** (1 / (len(half) - 1)) for half in halves]
        row = {
            "Shape": topology,
            "Shallower half": f"{factors[0]:.3f}",
            "Deeper half": f"{factors[1]:.3f}",
            "Factor per layer": str(Estimate(1, np.log(2) * bits_per_layer.error).times(0.5**bits_per_layer.value)),
        }
        for theorems, max_exponent in MAX_DECAY_EXPONENTS.items():
            epsilon = Estimate(1, bits_per_layer.error / bits_per_layer.value).times(
                max_exponent / bits_per_layer.value
            )
            row[f"Largest ε for Theorems {theorems}"] = str(epsilon)
        limits.append(row)
    left.set(yscale="log", xlabel="layers", ylabel="N(m)² / m")
    left.legend()

    rows = [
        (run.config.title, run.ansatz.qubits, run.config.ansatz.layers, measure_width_error(run), run.verdict)
        for run in sweep.runs
    ]
    trainings = pd.DataFrame(rows, columns=["Line", "Qubits", "Layers", "w", "Verdict"])
    for name, curve in trainings.groupby("Line", sort=False):
        right.errorbar(curve["Qubits"], *np.transpose(curve["w"].tolist()), label=name)
    right.set(xscale="log", yscale="log", xlabel="qubits", ylabel="w (prior deviations)")
    right.legend(loc="lower left", fontsize="small")
    return figure, pd.DataFrame(limits), trainings
