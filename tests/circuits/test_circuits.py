"""Ansätze and their circuits: light cones, weight coloring, equality, fingerprints and argument validation."""

import json
from copy import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qnngp_pl as qg
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import DEPOLARIZING_NOISE, Gate, build_fixed_kind, get_rotation_kind
from tests.support.systems import build_reference_chain, generate_ansatz

NOISELESS = Circuit(
    2, (Gate(get_rotation_kind("Y"), (0,), 0), Gate(build_fixed_kind("CZ"), (0, 1))), column_count=1, layout=(5, 6)
)
NOISY = replace(
    NOISELESS,
    gates=(*NOISELESS.gates, Gate(DEPOLARIZING_NOISE, (0, 1), 0)),
    noise_rates=(0.01,),
    readout_errors=((0.01, 0.02), (0.03, 0.04)),
)


@pytest.mark.parametrize(
    ("qubit_count", "layer_count", "expected_circuit_count"), [(156, 3, 14), (1000, 3, 14), (156, 4, 26)]
)
def test_chain_gradient_uses_two_circuits_per_cone_weight(qubit_count, layer_count, expected_circuit_count):
    assert qg.brick_wall(qubit_count, layer_count).circuits_per_gradient == expected_circuit_count
    assert build_reference_chain(qubit_count, layer_count).circuits_per_gradient == expected_circuit_count


@given(seed=st.integers(0, 2**32), qubit_count=st.integers(2, 30), layer_count=st.integers(1, 4))
def test_weights_of_one_color_affect_disjoint_outputs(seed, qubit_count, layer_count):
    ansatz = generate_ansatz(np.random.default_rng(seed), qubit_count, layer_count)
    dependency_matrix = ansatz.measured_circuit.dependencies.toarray()
    shifts = ansatz.measured_circuit.shift_groups
    for shift in shifts:
        shifted_weights_per_output = dependency_matrix[:, shift.columns].sum(axis=1)
        assert shifted_weights_per_output.max() == 1

    shifted_weights = np.concatenate([shift.columns for shift in shifts])
    active_weights = np.flatnonzero(ansatz.cones.future)
    assert sorted(shifted_weights) == active_weights.tolist()
    assert ansatz.cones.sigma(1) == ansatz.cones.past.sum()
    assert ansatz.layers <= layer_count


def test_ansatz_families_have_expected_cone_widths():
    assert [qg.brick_wall(30, layer_count, ring=True).cones.max_width for layer_count in (1, 2, 3, 4)] == [1, 2, 4, 6]
    assert [qg.grid(8, 8, layer_count).cones.max_width for layer_count in (2, 3, 4, 5)] == [2, 4, 8, 16]
    assert qg.coupling_graph([(0, 1), (1, 2), (2, 0), (2, 3)], 2).cones.max_width == 2
    assert [qg.heavy_hex(200, layer_count).qubits for layer_count in (2, 4)] == [200, 200]
    assert 6 <= qg.heavy_hex(200, 4).cones.max_width <= 8
    assert qg.ladder(9, 2).cones.max_width == 9


def test_ansatz_is_immutable():
    ansatz = qg.brick_wall(4, 2)
    with pytest.raises(AttributeError):
        ansatz.normalization = 1
    with pytest.raises(ValueError, match="read-only"):
        ansatz.outputs.observables.coefficients[0] = 0


def test_ansatz_is_compared_by_value():
    ansatz = qg.brick_wall(4, 2)
    assert ansatz == qg.brick_wall(4, 2)
    assert ansatz != qg.brick_wall(4, 2, seed=1)
    assert ansatz != ansatz.with_normalization(1.0)


def test_noiseless_circuit_fingerprint_matches_stored_job_keys():
    assert list(NOISELESS.to_json()) == ["qubits", "columns", "layout", "kinds", "gates"]
    assert NOISELESS.fingerprint == "ebe5d61f4b73b8e413a907d2b945bc1e862b38d6831716ff7047a7ae026aa433"


def test_fingerprint_distinguishes_noise_parameters():
    circuits = [
        NOISY,
        replace(NOISY, noise_rates=(0.02,)),
        replace(NOISY, readout_errors=((0.02, 0.01), (0.03, 0.04))),
        replace(NOISY, readout_errors=()),
        NOISELESS,
        replace(NOISELESS, readout_errors=NOISY.readout_errors),
    ]
    assert len({circuit.fingerprint for circuit in circuits}) == len(circuits)


@pytest.mark.parametrize("circuit", [NOISELESS, NOISY], ids=["noiseless", "noisy"])
def test_circuit_round_trips_through_json(circuit):
    restored = Circuit.from_json(json.loads(json.dumps(circuit.to_json())))
    assert restored.noise_rates == circuit.noise_rates
    assert restored.readout_errors == circuit.readout_errors
    assert restored.fingerprint == circuit.fingerprint


@pytest.mark.parametrize(
    ("build_ansatz", "message"),
    [
        (lambda: qg.brick_wall(0, 3), "qubits must be a whole number"),
        (lambda: qg.brick_wall(10**7, 3), "over the limit"),
        (lambda: qg.brick_wall(5, 3, ring=True), "even number"),
        (lambda: qg.coupling_graph([(1, 1)], 2), "two different qubits"),
        (lambda: qg.from_layers([qg.Layer("YQ")], 1), "axis"),
        (lambda: qg.from_layers([qg.Layer("YY", [qg.Fixed("CZ", (0, 2))])], 1), "from 0 to 1"),
        (lambda: qg.from_layers([qg.Layer("Y", [qg.Fixed(np.ones((2, 2)), (0,))])], 1), "unitary"),
        (lambda: qg.from_layers([qg.Layer("Y")], 1, [[1, 1, 0]]), "spectrum"),
        (lambda: qg.ladder(2000, 2).cones, "over 512 qubits wide"),
    ],
)
def test_ansatz_builders_reject_invalid_arguments(build_ansatz, message):
    with pytest.raises(qg.InputError, match=message):
        build_ansatz()
