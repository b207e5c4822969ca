"""The quantities that the paper's theorems need to vanish as the width grows, in the paper's angles.

The paper's gate is ``exp(-i G θ)`` and PennyLane's is ``exp(-i G φ / 2)``. Every public number is in PennyLane's φ.
"""

import numpy as np

from qnngp_pl.circuits.ansatz import Ansatz

ANGLE_RATIO = 2
"""φ / θ. A distance in θ is smaller than in φ by this factor, and a gradient is larger by it."""


def evaluate_hypotheses(ansatz: Ansatz, normalization: float, tangent_scale: float) -> dict[str, float]:
    """Return the value of each theorem's hypothesis, by the theorem's number.

    For m qubits and L layers, with the cone sizes ``|M|``, ``|N|`` and Σ_2 of ``Ansatz.cones``::

        3.14   Gaussian at the start      (3.35)   m |M|² |N|² / N³
        4.13   the kernel concentrates    (4.46)   Σ_2 |M|² |N|² / (N_K² N⁴)
        4.24   Gaussian in gradient flow  (4.63)   (L m)² |M|⁶ |N|³ log N / N⁵
        5.6    noisy descent converges    (5.17)   L m |M|⁴ |N|² / N³
        5.12   Gaussian in noisy descent  (5.45)   (L m)² |M|⁶ |N|⁴ log N / N⁵

    ``log N`` is taken as at least 1.

    Args:
        ansatz: The network.
        normalization: N, the divisor of the output.
        tangent_scale: N_K at that N, in PennyLane's angles.
    """
    slot_count = float(ansatz.layers * ansatz.qubits)
    max_future = ansatz.cones.max_future
    max_past = ansatz.cones.max_past
    paper_tangent_scale = ANGLE_RATIO**2 * tangent_scale
    log_normalization = max(float(np.log(normalization)), 1)
    flow_hypothesis = slot_count**2 * max_future**6 * max_past**3 * log_normalization / normalization**5
    return {
        "3.14": ansatz.qubits * max_future**2 * max_past**2 / normalization**3,
        "4.13": ansatz.cones.sigma(2) * max_future**2 * max_past**2 / (paper_tangent_scale**2 * normalization**4),
        "4.24": flow_hypothesis,
        "5.6": slot_count * max_future**4 * max_past**2 / normalization**3,
        "5.12": flow_hypothesis * max_past,
    }
