"""A QNode's gates are submitted as the user wrote them, and the tracker counts the submitted shots."""

from functools import partial

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import qnngp_pl as qg
from qnngp_pl.circuits.noise import add_chip_noise, find_circuit_layout

pytestmark = pytest.mark.slow

SCALES = [1, 3, 5]


def apply_chain(angle, repeat_count=1):
    qml.RY(angle, 0)
    qml.Hadamard(1)
    for _ in range(repeat_count):
        for wire in range(3):
            qml.CZ([wire, wire + 1])
            qml.RY(0.2, wire + 1)
    return qml.expval(qml.Z(0) @ qml.Z(3))


def apply_zne(node):
    return qml.noise.mitigate_with_zne(node, SCALES, qml.noise.fold_global, qml.noise.richardson_extrapolate)


def create_device(job_directory):
    return qml.device("qnngp.ibm", backend="ibm_fez", max_qpu_seconds=100, record=job_directory)


def test_device_submits_all_gates_of_folded_circuits(service, tmp_path):
    apply_zne(qml.QNode(apply_chain, create_device(tmp_path), shots=10))(0.3)
    (job,) = service.jobs
    assert sorted({item.circuit.count_ops()["cz"] for item in job.program.items}) == [3, 9, 15]


def test_extrapolation_reduces_error_under_chip_noise():
    circuit = partial(apply_chain, repeat_count=6)
    ideal_value = qml.QNode(circuit, qml.device("default.qubit"))(0.3)
    noisy_node = qml.QNode(circuit, qml.device("qnngp.aer", backend="fake_guadalupe"))
    assert abs(apply_zne(noisy_node)(0.3) - ideal_value) < 0.75 * abs(noisy_node(0.3) - ideal_value)


def test_device_preserves_barrier_positions(service, tmp_path):
    @qml.qnode(create_device(tmp_path), shots=4)
    def circuit():
        qml.X(0)
        qml.CZ([0, 1])
        qml.Barrier([0, 1])
        qml.CZ([0, 1])
        qml.Barrier([0], only_visual=True)
        return qml.sample()

    assert np.array_equal(circuit(), [[1, 0]] * 4)
    gate_names = [gate.name for gate in service.jobs[0].program.items[0].circuit.data]
    assert gate_names == ["x", "cz", "barrier", "cz", "measure", "measure"]


def test_tracker_counts_submitted_shots(service, tmp_path):
    def circuit(angles):
        for angle in angles:
            qml.RY(angle, 0)
        return qml.expval(qml.Z(0))

    device = create_device(tmp_path)
    for shots, expected_shots in ((100, 700), (5, 36)):
        service.jobs.clear()
        with qml.Tracker(device) as tracker:
            qml.grad(qml.QNode(circuit, device, shots=shots))(pnp.array([0.1, 0.2, 0.3]))
        assert tracker.totals["shots"] == sum(job.executions for job in service.jobs) == expected_shots
        assert tracker.totals["executions"] == 7


def test_noise_model_counts_pulses_of_twirled_circuit(service, tmp_path):
    device = qml.device("qnngp.ibm", backend="ibm_guadalupe", max_qpu_seconds=100, record=tmp_path, twirling=True)
    ansatz = qg.brick_wall(5, 4)
    qg.qnode(ansatz, device, shots=64)(ansatz.random_weights(seed=0), [0.5])
    submitted = service.jobs[0].program.items[0].circuit
    pulsed_qubits = [submitted.find_bit(gate.qubits[0]).index for gate in submitted.data if gate.name == "sx"]
    circuit = add_chip_noise(ansatz.measured_circuit.circuit, device.chip)
    for qubit, physical_qubit in enumerate(find_circuit_layout(circuit, device.chip)):
        rates = [
            circuit.noise_rates[gate.column] for gate in circuit.gates if gate.kind.is_noise and gate.qubits == (qubit,)
        ]
        pulse_count = np.log1p(-np.array(rates)).sum() / np.log1p(-2 * device.chip.qubits[physical_qubit].error)
        assert pulse_count == pytest.approx(pulsed_qubits.count(physical_qubit))
