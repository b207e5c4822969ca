"""Computations on an ansatz, and a helper that runs them from several threads at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pennylane as qml

import qnngp_pl as qg

THREAD_COUNT = 4
X = np.array([0.2, 1.4, 2.9])


def run_concurrently(function):
    """Return the results of ``function(index)`` from threads that start together and switch often."""
    barrier = threading.Barrier(THREAD_COUNT)

    def run(index):
        barrier.wait()
        return function(index)

    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            return list(pool.map(run, range(THREAD_COUNT)))
    finally:
        sys.setswitchinterval(switch_interval)


def compute_shot_samples(ansatz):
    device = qml.device("qnngp.lightcone", seed=1)
    return qg.sample(ansatz, ansatz.random_weights(2, seed=0), X, device=device, shots=20)


COMPUTATIONS = {
    "kernels": lambda ansatz: qg.kernels(ansatz, X).ntk,
    "predict": lambda ansatz: qg.predict(ansatz, X, [0.1, 0.0, -0.2], [0.7, 2.0], steps=3).covariance,
    "sample": lambda ansatz: qg.sample(ansatz, ansatz.random_weights(2, seed=0), X),
    "shots": compute_shot_samples,
    "jacobian": lambda ansatz: qg.jacobian(ansatz, ansatz.random_weights(2, seed=0), X).jacobian,
}
