import pennylane as qml


def circuit(weights, x):
    for wire in range(4):
        qml.RX(x[wire % 2], wire)
        qml.RY(weights[wire // 2], wire)
    qml.CZ([0, 1])
    qml.CZ([2, 3])
    return qml.expval(qml.Z(0) + 0.5 * qml.Z(1) @ qml.X(2))
