import pennylane as qml


def circuit(weights, x):
    qml.AngleEmbedding([x[0] ** 2, x[1], 2 * x[0], x[0] * x[1]], range(4))
    qml.StronglyEntanglingLayers(weights, range(4), imprimitive=qml.CZ)
