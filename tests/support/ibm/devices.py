"""A device on the fake server, and a circuit whose result shows whether each row is returned at the correct index."""

import numpy as np
import pennylane as qml

from tests.support.runs import TINY_CONFIG

DEVICE = {"backend": "ibm_guadalupe", "max_qpu_seconds": 600}
CONFIG = TINY_CONFIG | {"device": DEVICE | {"name": "ibm"}}


def create_device(record, **options):
    return qml.device("qnngp.ibm", record=record, **DEVICE | options)


def apply_rotation(angles):
    qml.RY(angles, 0)
    qml.CZ([0, 1])
    return qml.expval(qml.Z(0))


def check_round_trip(device, input_count=1, shots=8):
    """Run ``input_count`` inputs, which take two rows each, and check their results."""
    bits = np.random.default_rng(0).integers(2, size=input_count)
    np.testing.assert_array_equal(qml.QNode(apply_rotation, device, shots=shots)(np.pi * bits), 1 - 2 * bits)


def get_row_counts(service):
    return [job.program.rows for job in service.jobs]
