"""A real or bundled IBM backend's calibration as a ``Chip``. This works with older clients too."""

import warnings
from functools import cache

from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_ibm_runtime import fake_provider
from qiskit_ibm_runtime.models import BackendProperties

from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip, Coupler, Qubit, sort_pair

TWO_QUBIT_GATES = ("cz", "ecr", "cx")
"""The native two-qubit gates of IBM's chips. A chip is used with the first of these that it has."""


def _read_gate_calibration(target: Target, name: str, qubits: tuple[int, ...]) -> tuple[float, float]:
    """Return an operation's error rate and seconds. A faulty one is missing from ``target``, and counts as broken."""
    properties = target[name].get(qubits)
    if properties is None or properties.error is None:
        return 1.0, 0.0
    return properties.error, properties.duration or 0.0


def _read_qubit(target: Target, properties: BackendProperties, index: int) -> Qubit:
    """Read a qubit's calibration. The overall readout error is the default for a direction that is not listed."""
    qubit_properties = {name: value for name, (value, _date) in properties.qubit_property(index).items()}
    pulse_error, pulse_duration = _read_gate_calibration(target, "sx", (index,))
    readout_error, readout_duration = _read_gate_calibration(target, "measure", (index,))
    return Qubit(
        error=pulse_error,
        misread_0=qubit_properties.get("prob_meas1_prep0", readout_error),
        misread_1=qubit_properties.get("prob_meas0_prep1", readout_error),
        t1=qubit_properties.get("T1"),
        t2=qubit_properties.get("T2"),
        duration=pulse_duration,
        readout_duration=readout_duration,
    )


def read_chip(backend: BackendV2) -> Chip:
    """Read the calibration of a real or a fake IBM backend into a ``Chip``."""
    target = backend.target
    properties = backend.properties()
    configuration = backend.configuration()
    gate = next((name for name in TWO_QUBIT_GATES if name in target), None)
    if properties is None or gate is None or "sx" not in target:
        raise InputError(
            f"{backend.name} has no calibration for the gates sx and cz, ecr or cx; choose another backend"
        )
    qubits = [_read_qubit(target, properties, index) for index in range(target.num_qubits)]
    couplers = [Coupler(a, b, *_read_gate_calibration(target, gate, (a, b))) for a, b in sorted(target[gate])]
    coordinates = getattr(configuration, "coords", None) or ()
    return Chip(
        name=backend.name,
        qubits=tuple(qubits),
        couplers=tuple(couplers),
        gate=gate,
        repetition_delay=getattr(configuration, "default_rep_delay", None) or Chip.repetition_delay,
        calibrated=str(properties.last_update_date),
        positions=tuple((float(x), float(y)) for x, y in coordinates),
    )


def find_non_operational_parts(backend: BackendV2) -> set[str]:
    """Return the qubits, as "5", and the couplers, as "3-4", on which the service does not run our native gates."""
    properties = backend.properties()
    parts = set(map(str, properties.faulty_qubits()))
    for gate in properties.faulty_gates():
        if gate.gate in TWO_QUBIT_GATES:
            parts.add("{}-{}".format(*sort_pair(*gate.qubits)))
        elif gate.gate in ("rz", "sx", "x", "measure"):
            parts.add(str(gate.qubits[0]))
    return parts


@cache
def load_snapshot(name: str) -> Chip:
    """Load a calibration that is bundled with the client, such as "fake_fez". It needs no account."""
    for backend_class in vars(fake_provider).values():
        if getattr(backend_class, "backend_name", None) == name:
            with warnings.catch_warnings(action="ignore"):
                return read_chip(backend_class())
    raise InputError(
        f"the IBM client bundles no calibration named {name!r}; try fake_fez, fake_marrakesh or fake_kingston"
    )
