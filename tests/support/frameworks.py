"""Gradients of a QNode in each autodiff framework."""

import pennylane as qml
import pytest
from pennylane import numpy as pnp


def import_jax():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    return jax


def compute_gradient(framework, node, value):
    if framework == "autograd":
        return qml.grad(node)(pnp.array(value))
    if framework == "torch":
        torch = pytest.importorskip("torch")
        tensor = torch.tensor(value, dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad(node(tensor), tensor)[0].numpy()
    jax = import_jax()
    gradient_function = jax.grad(node)
    if framework == "jit":
        gradient_function = jax.jit(gradient_function)
    return gradient_function(jax.numpy.array(value))


def create_qnode(function, device="qnngp.lightcone", **options):
    return qml.QNode(function, qml.device(device), **options)


def create_qnode_pair(function, reference="default.qubit", wires=None, **options):
    return [qml.QNode(function, qml.device(name, wires), **options) for name in ("qnngp.lightcone", reference)]
