"""Kernels from pairs of tensor networks match listed paths and sampled kernels."""

import numpy as np
import pytest

import qnngp_pl as qg
from qnngp_pl.circuits.noise import apply_chip_noise
from qnngp_pl.simulation.pauli.paths import PathSum
from qnngp_pl.simulation.tensor_network.pair_kernels import PairKernelContractor
from qnngp_pl.theory.kernels.exact import _compute_tables_by_pairs, _compute_tables_by_paths
from qnngp_pl.theory.kernels.input_pairs import InputPairs
from tests.support.systems import assert_within_errors

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("ansatz", "chip"),
    [
        (qg.brick_wall(9, 4), None),
        (qg.grid(3, 3, 4).with_outputs(2), None),
        (qg.ladder(3, 3), None),
        (qg.heavy_hex(9, 4), "fake_fez"),
    ],
)
def test_pair_sum_kernels_match_path_sum_kernels(ansatz, chip):
    measured_circuit = apply_chip_noise(ansatz.measured_circuit, chip and qg.chip(chip))
    data_angles = ansatz.encoded(np.array([[0.2], [1.0], [2.9]]))
    pair_sum = PairKernelContractor(measured_circuit, ansatz.parameters)
    assert pair_sum.is_applicable and pair_sum.estimate_seconds(6) < np.inf
    input_pairs = InputPairs(range(1, 3), range(2), ansatz.outputs.output_count)
    pair_tables, path_tables = (
        _compute_tables_by_pairs(pair_sum, data_angles, input_pairs),
        _compute_tables_by_paths(PathSum(measured_circuit, ansatz.parameters), data_angles, input_pairs),
    )
    np.testing.assert_allclose(
        [pair_tables.covariance, pair_tables.ntk], [path_tables.covariance, path_tables.ntk], atol=1e-13
    )


def test_pair_sum_is_not_applicable_when_paths_share_weights():
    ansatz = qg.brick_wall(18, 4, two_scale=True)
    data_angles = ansatz.encoded(np.array([[0.2]]))
    pair_sum = PairKernelContractor(ansatz.measured_circuit, ansatz.parameters)
    pair_sum.estimate_seconds(1)
    assert not pair_sum.is_applicable
    input_pairs = InputPairs(range(1), range(1), 1)
    path_tables = _compute_tables_by_paths(
        PathSum(ansatz.measured_circuit, ansatz.parameters), data_angles, input_pairs
    )
    assert (
        abs(_compute_tables_by_pairs(pair_sum, data_angles, input_pairs).covariance - path_tables.covariance).min()
        > 0.01
    )


def test_exact_kernels_match_sampled_kernels_for_deep_circuit():
    ansatz = qg.brick_wall(30, 8)
    exact, sampled = (qg.kernels(ansatz, [0.3, 0.4], draws=draw_count) for draw_count in (None, 1024))
    assert exact.exact
    assert_within_errors(
        [sampled.covariance, sampled.ntk],
        [exact.covariance, exact.ntk],
        [sampled.errors.covariance, sampled.errors.ntk],
    )
