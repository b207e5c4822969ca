"""Results do not depend on the threads that share an ansatz or a device."""

import numpy as np
import pennylane as qml
import pytest

import qnngp_pl as qg
from tests.support.threads import COMPUTATIONS, THREAD_COUNT, run_concurrently

pytestmark = pytest.mark.slow

X = np.array([0.2, 1.4, 2.9])


@pytest.mark.parametrize("layer_count", [3, 6])
@pytest.mark.parametrize("name", COMPUTATIONS)
def test_shared_ansatz_matches_serial_result(name, layer_count):
    compute = COMPUTATIONS[name]
    ansatz = qg.brick_wall(16, layer_count)
    results = run_concurrently(lambda _: compute(ansatz))
    expected = compute(qg.brick_wall(16, layer_count))
    for result in [*results, compute(ansatz)]:
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-12)


def test_shared_device_draws_each_stream_once():
    ansatz = qg.brick_wall(8, 2)
    weights = ansatz.random_weights(10, seed=0)

    def draw_samples(device, call_count):
        return [qg.sample(ansatz, weights, X, device=device, shots=5).tobytes() for _ in range(call_count)]

    shared_device, serial_device = (qml.device("qnngp.lightcone", seed=2) for _ in range(2))
    results = run_concurrently(lambda _: draw_samples(shared_device, 5))
    assert sorted(draw_samples(serial_device, 5 * THREAD_COUNT)) == sorted(
        item for result in results for item in result
    )
