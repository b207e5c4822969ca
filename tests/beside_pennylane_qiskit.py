"""Tests for an environment with the pennylane-qiskit extra, which pins an older client.

``make test-extra`` runs them.
"""

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import qnngp_pl as qg
from tests.support.runs import CONFIGS

ANSATZ = qg.brick_wall(6, 3)
SHOTS = 20_000
CONFIG_PATH = CONFIGS / "ibm_check.yaml"


@pytest.mark.parametrize("name", ["qiskit.aer", "qiskit.basicsim", "qnngp.aer"])
def test_template_and_gradient_transform_match_default_qubit(name):
    weights = pnp.array(ANSATZ.random_weights(seed=0))
    exact = qg.qnode(ANSATZ, qml.device("default.qubit"))
    device = qml.device(name, wires=6, **{"seed" if name == "qnngp.aer" else "seed_simulator": 1})
    model = qg.qnode(ANSATZ, device, shots=SHOTS, diff_method=qg.light_cone_shift)
    # One shot of a sum of six terms over √6 has a standard deviation of at most √6.
    tolerance = 4 * np.sqrt(6 / SHOTS)
    assert model(weights, [0.5]) == pytest.approx(exact(weights, [0.5]), abs=tolerance)
    np.testing.assert_allclose(qml.grad(model)(weights, [0.5]), qml.grad(exact)(weights, [0.5]), atol=tolerance / 2)


def test_plan_uses_fake_backend():
    assert qg.plan(CONFIG_PATH, {"ansatz.qubits": 10})["backend"] == "fake_fez"


def test_run_simulates_chip(tmp_path):
    simulator_overrides = {"ansatz.qubits": 10, "device.name": "lightcone", "device.backend": "fake_fez"}
    assert qg.run(CONFIG_PATH, tmp_path / "rehearsal", simulator_overrides).summary["networks"] == 8


def test_run_on_hardware_raises_with_uninstall_hint(tmp_path):
    with pytest.raises(qg.InputError, match="pip uninstall pennylane-qiskit"):
        qg.run(CONFIG_PATH, tmp_path / "run", yes=True)
