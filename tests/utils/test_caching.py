"""Per-object caches: concurrency, eviction, pickling and lifetime."""

import gc
import pickle
import threading
import time
import weakref

import qnngp_pl as qg
from qnngp_pl.utils.caching import MAX_RESULTS_PER_OWNER, cache_on_first_argument
from tests.support.threads import COMPUTATIONS, run_concurrently


class Owner:
    def __init__(self):
        self.call_count = 0

    @cache_on_first_argument
    def create_lock(self, key, delay=0.0):
        self.call_count += 1
        time.sleep(delay)
        return threading.Lock()


def test_cache_computes_once_for_concurrent_callers():
    owner = Owner()
    results = run_concurrently(lambda _: owner.create_lock(0, delay=0.05))
    assert owner.call_count == len(set(map(id, results))) == 1


def test_cache_evicts_least_recently_used_result():
    owner = Owner()
    first, second = owner.create_lock(0), owner.create_lock(1)
    for key in range(2, MAX_RESULTS_PER_OWNER + 1):
        owner.create_lock(0)
        owner.create_lock(key)
    assert owner.create_lock(0) is first
    assert owner.create_lock(1) is not second


def test_cache_owner_pickles_without_results():
    owner = Owner()
    owner.create_lock(0)
    restored = pickle.loads(pickle.dumps(owner))
    assert restored.create_lock(0) is restored.create_lock(0)
    assert restored.call_count == 2


def test_used_circuit_is_freed():
    ansatz = qg.brick_wall(6, 3)
    for compute in COMPUTATIONS.values():
        compute(ansatz)
    references = [weakref.ref(ansatz), weakref.ref(ansatz.measured_circuit.circuit)]
    del ansatz
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_trained_ansatz_is_freed():
    ansatz = qg.brick_wall(10, 3)
    trained = qg.train(ansatz, ansatz.random_weights(4, seed=0), [0.0, 2.0], [0.1, 0.2], steps=1, shots=8)
    assert trained.predict([1.0]).width.error > 0
    references = [weakref.ref(referent) for referent in (ansatz, ansatz.circuit, ansatz.measured_circuit)]
    del ansatz, trained
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
