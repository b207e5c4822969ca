"""Unseeded draws differ from call to call, and seeded ones repeat."""

import numpy as np
import pytest

import qnngp_pl as qg

ANSATZ = qg.brick_wall(qubits=30, layers=2)


def test_random_weights_draws_distinct_networks_by_default():
    weights = np.array([ANSATZ.random_weights() for _ in range(200)])
    assert len(np.unique(weights, axis=0)) == 200


def test_random_weights_advances_generator():
    generator = np.random.default_rng(3)
    first, second = (ANSATZ.random_weights(seed=generator) for _ in range(2))
    assert not np.array_equal(first, second)
    assert np.array_equal(first, ANSATZ.random_weights(seed=np.random.default_rng(3)))


def test_random_weights_keeps_stream_of_seed_zero():
    generator = np.random.default_rng(np.random.SeedSequence(0, spawn_key=(0, 2)))
    assert np.array_equal(ANSATZ.random_weights(3, seed=0)[2], generator.uniform(0, 2 * np.pi, (2, 30)))


@pytest.mark.parametrize("first", [-1, 0.5, None])
def test_random_weights_rejects_invalid_first(first):
    with pytest.raises(qg.InputError, match="first"):
        ANSATZ.random_weights(seed=0, first=first)


def test_samples_differ_between_unseeded_calls():
    gaussian = qg.Gaussian(0, 1)
    assert gaussian.sample(1) != gaussian.sample(1)
    weights = ANSATZ.random_weights(50, seed=0)
    assert not np.array_equal(*(qg.sample(ANSATZ, weights, [0.5], shots=10) for _ in range(2)))
