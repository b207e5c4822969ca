"""PennyLane's execution cache distinguishes different circuits and reuses equal ones."""

from dataclasses import replace
from functools import partial

import numpy as np
import pennylane as qml
import pytest

import qnngp_pl as qg
from tests.support.frameworks import compute_gradient, create_qnode


def test_cache_distinguishes_large_template_weights():
    ansatz = qg.brick_wall(340, 3)
    first = ansatz.random_weights(seed=0)
    second = first.copy()
    second[:, 100:200] += 1
    device = qml.device("qnngp.lightcone")
    cached, uncached = qg.qnode(ansatz, device, cache={}), qg.qnode(ansatz, device)
    assert [cached(first, [0.3]), cached(second, [0.3])] == [uncached(first, [0.3]), uncached(second, [0.3])]
    hashes = [qg.LayerQubit(weights, [0.3], ansatz).hash for weights in (first, first.copy(), second, first + 1e-11)]
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3


def apply_rotation(angles):
    qml.RX(angles, 0)
    return qml.expval(qml.Z(0))


def test_cache_distinguishes_large_batches_and_reuses_equal_ones():
    node, angles = create_qnode(apply_rotation, cache={}), np.zeros(2000)
    with qml.Tracker(node.device) as tracker:
        node(angles)
        angles[1000] = 1
        for _ in range(2):
            np.testing.assert_allclose(node(angles), np.cos(angles))
    assert tracker.totals["simulations"] == 2


@pytest.mark.parametrize("framework", ["autograd", "torch"])
def test_cache_does_not_reuse_stale_gradient_graph(framework):
    node = create_qnode(apply_rotation, cache={})
    for _ in range(2):
        assert compute_gradient(framework, node, 0.3) == pytest.approx(-np.sin(0.3))


def test_persistent_cache_distinguishes_encodings_at_same_address():
    ansatz, cache = qg.brick_wall(3, 2), {}
    weights = ansatz.random_weights(seed=0)
    # Reusing one object simulates an allocator that gives a new encoding the address of a collected one.
    encoding = partial(lambda x, scale: ansatz.encoding(scale * x))
    for scale in (1.0, 2.0):
        encoding.keywords["scale"] = scale
        node = qg.qnode(replace(ansatz, encoding=encoding), qml.device("qnngp.lightcone"), cache=cache)
        expected = qg.qnode(ansatz, qml.device("default.qubit"))(weights, [0.4 * scale])
        assert node(weights, [0.4]) == pytest.approx(expected)
