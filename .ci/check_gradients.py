"""Check a gradient on each simulator of an installed package against its closed form."""

import numpy as np
import pennylane as qml

SCALE, X = 0.7, 1.3


def circuit(scale):
    qml.RX(X * scale, wires=0)
    qml.CNOT([0, 1])
    return qml.expval(qml.Z(1))


for device_name in ("qnngp.lightcone", "qnngp.aer"):
    gradient = qml.grad(qml.QNode(circuit, qml.device(device_name)))(qml.numpy.array(SCALE))
    np.testing.assert_allclose(gradient, -X * np.sin(X * SCALE), rtol=1e-9, err_msg=device_name)
