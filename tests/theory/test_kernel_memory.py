"""The peak memory of kernel computation is close to the size of its result."""

import tracemalloc

import numpy as np
import pytest

import qnngp_pl as qg
from qnngp_pl.theory.kernels import exact, input_pairs

pytestmark = pytest.mark.slow


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(input_pairs, "MAX_CHUNK_ENTRIES", 20_000)
    monkeypatch.setattr(exact, "BLOCK_ROW_COUNT", 50)


@pytest.mark.parametrize(
    ("input_count", "is_rectangular", "draws"), [(1000, False, None), (1000, True, None), (200, False, 32)]
)
def test_kernels_peak_memory_is_near_result_size(small_chunks, input_count, is_rectangular, draws):
    ansatz = qg.brick_wall(4, 2)
    inputs = np.linspace(0, 3, input_count)
    qg.kernels(ansatz, inputs[:3], draws=draws)
    tracemalloc.start()
    try:
        result = qg.kernels(ansatz, inputs, inputs if is_rectangular else None, draws=draws)
        assert result.errors.ntk.shape == (input_count, input_count)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.4 * 2 * result.ntk.nbytes * (1 + len(result.replicates))


@pytest.mark.parametrize("layers", [3, 6])
def test_kernels_do_not_depend_on_chunk_size(monkeypatch, layers):
    ansatz = qg.brick_wall(16, layers).with_outputs(2)
    inputs = np.linspace(0, 3, 5)
    expected = qg.kernels(ansatz, inputs)
    monkeypatch.setattr(input_pairs, "MAX_CHUNK_ENTRIES", 12)
    monkeypatch.setattr(exact, "BLOCK_ROW_COUNT", 3)
    for result in (qg.kernels(ansatz, inputs), qg.kernels(ansatz, inputs, inputs)):
        np.testing.assert_allclose(result.covariance, expected.covariance, atol=1e-14)
        np.testing.assert_allclose(result.ntk, expected.ntk, atol=1e-14)


def test_sampled_rectangular_kernel_raises_above_memory_limit():
    with pytest.raises(qg.LimitError, match="sampled kernel of 100,000 by 1,000 inputs"):
        qg.kernels(qg.brick_wall(4, 2), np.zeros(100_000), np.zeros(1000), draws=32)
