"""One example of every qubit operation that PennyLane ships, as a function of one angle, on wires 0 to 4."""

import numpy as np
import pennylane as qml
from scipy.stats import ortho_group, unitary_group

math = qml.math
U2, U4, U8 = (unitary_group.rvs(size, random_state=size) for size in (2, 4, 8))
STATE = U4[0]
WEAKLY_ENTANGLING = np.kron(U2, U2.T) @ qml.IsingZZ.compute_matrix(3e-4) @ qml.IsingXX.compute_matrix(2e-4)
COMMUTING = qml.Z(0) @ qml.Z(1) + 0.5 * qml.X(2) + 0.3 * qml.I(0)
NON_COMMUTING = qml.dot([0.4, -0.7], [qml.X(0) @ qml.Y(1), qml.Z(0)])


def build_weights(angle, *shape):
    """Return weights of ``shape`` that are integer multiples of ``angle``, after its batch axis if it has one."""
    multiples = (1 + np.arange(np.prod(shape)) % 2).reshape(shape).astype(float)
    if math.get_interface(angle) == "torch":
        multiples = math.convert_like(multiples, angle)
    return math.reshape(angle, math.shape(angle) + (1,) * len(shape)) * multiples


def build_amplitudes(angle):
    return math.stack([math.cos(angle) * 0.6, math.sin(angle) * 0.6, 0.8 + 0 * angle, 0 * angle], axis=-1)


def build_rotation_matrix(angle):
    return qml.RY.compute_matrix(angle)


def build_real_rotation_matrix(angle):
    return math.real(build_rotation_matrix(angle))


def apply_block(weights, wires):
    qml.RY(weights[0], wires[0])
    qml.CRX(weights[1], wires)


def apply_trotter_step(time, wires):
    qml.RX(time, wires[0])
    qml.IsingZZ(time, wires)


def create_fixed_factory(gate, wire_count):
    return lambda _: gate(wires=list(range(wire_count)))


def create_rotation_factory(gate, wire_count):
    return lambda a: gate(*(a * (1 + k % 2) for k in range(gate.num_params)), wires=list(range(wire_count))[::-1])


CONSTANT_OPERATIONS = {
    **{
        name: create_fixed_factory(getattr(qml, name), 1)
        for name in ("PauliX", "PauliY", "PauliZ", "Hadamard", "S", "T", "SX")
    },
    **{
        name: create_fixed_factory(getattr(qml, name), 2)
        for name in ("CNOT", "CZ", "CY", "CH", "SWAP", "ISWAP", "SISWAP", "ECR")
    },
    **{
        name: create_fixed_factory(getattr(qml, name), 2) for name in ("Identity", "Barrier", "WireCut", "CosineWindow")
    },
    **{
        name: create_fixed_factory(getattr(qml, name), 3)
        for name in ("Toffoli", "CCZ", "CSWAP", "QubitSum", "QFT", "GroverOperator")
    },
    "QubitCarry": create_fixed_factory(qml.QubitCarry, 4),
    "TemporaryAND": create_fixed_factory(qml.TemporaryAND, 3),
    "Snapshot": lambda _: qml.Snapshot(),
    "MultiControlledX": lambda _: qml.MultiControlledX([3, 0, 1, 2], [1, 0, 1]),
    "IntegerComparator": lambda _: qml.IntegerComparator(2, wires=[0, 1, 2]),
    "BasisState": lambda _: qml.BasisState(np.array([0, 1, 0]), [2, 0, 1]),
    "BasisEmbedding": lambda _: qml.BasisEmbedding([1, 0, 1, 0], range(4)),
    "AQFT": lambda _: qml.AQFT(1, range(3)),
    "FlipSign": lambda _: qml.FlipSign([1, 0, 1], [0, 1, 2]),
    "Permute": lambda _: qml.Permute([2, 0, 1], [0, 1, 2]),
    "Adder": lambda _: qml.Adder(3, [0, 1]),
    "PhaseAdder": lambda _: qml.PhaseAdder(3, [0, 1]),
    "SemiAdder": lambda _: qml.SemiAdder([0, 1], [2, 3], [4]),
    "OutAdder": lambda _: qml.OutAdder([0], [1], [2, 3]),
    "Multiplier": lambda _: qml.Multiplier(3, [0, 1], work_wires=[2, 3]),
    "OutMultiplier": lambda _: qml.OutMultiplier([0], [1], [2, 3]),
    "ModExp": lambda _: qml.ModExp([0], [1, 2], 3, work_wires=[3, 4]),
    "OutPoly": lambda _: qml.OutPoly(lambda x, y: x + 2 * y, [[0], [1]], [2, 3]),
    "QROM": lambda _: qml.QROM([[0, 1], [1, 1]], [0], [1, 2], None),
    "BBQRAM": lambda _: qml.BBQRAM([[0], [1]], [0], [1], [2, 3, 4, 5]),
    "HybridQRAM": lambda _: qml.HybridQRAM([[0], [1]], [0], [1], [2, 3, 4, 5, 6], 0),
    "SelectOnlyQRAM": lambda _: qml.SelectOnlyQRAM([[0], [1]], [0], [1]),
    "QuantumMonteCarlo": lambda _: qml.QuantumMonteCarlo(np.array([0.3, 0.7]), lambda k: 0.2 + k / 2, [0, 1], [2]),
    "MPSPrep": lambda _: qml.MPSPrep([np.array([[0.6, 0], [0, 0.8]]), U2], [0, 1], [2]),
    "SumOfSlatersPrep": lambda _: qml.SumOfSlatersPrep(np.array([0.6, 0.8]), [0, 1], (1, 2)),
    "QubitUnitary, weakly entangling": lambda _: qml.QubitUnitary(WEAKLY_ENTANGLING, [1, 0]),
    "QubitUnitary, 3 wires": lambda _: qml.QubitUnitary(U8, [1, 2, 0]),
    "QubitUnitary, 3 wires and weak": lambda _: qml.QubitUnitary(np.kron(U2, WEAKLY_ENTANGLING), [1, 2, 0]),
    "StatePrep, complex": lambda _: qml.StatePrep(STATE, [1, 0]),
    "BasisRotation, 3 wires": lambda _: qml.BasisRotation([0, 1, 2], ortho_group.rvs(3, random_state=0)),
}

ROTATIONS = {
    1: ("RX", "RY", "RZ", "PhaseShift", "U1", "U2", "U3", "Rot"),
    2: (
        *("IsingXX", "IsingYY", "IsingZZ", "IsingXY", "PSWAP", "CRX", "CRY", "CRZ", "CRot", "ControlledPhaseShift"),
        *("CPhaseShift00", "CPhaseShift01", "CPhaseShift10", "FermionicSWAP"),
        *("SingleExcitation", "SingleExcitationPlus", "SingleExcitationMinus"),
    ),
    3: ("MultiRZ",),
    4: ("DoubleExcitation", "DoubleExcitationPlus", "DoubleExcitationMinus", "OrbitalRotation"),
}

PARAMETRIZED_OPERATIONS = {
    **{
        name: create_rotation_factory(getattr(qml, name), wire_count)
        for wire_count, names in ROTATIONS.items()
        for name in names
    },
    "GlobalPhase": lambda a: qml.GlobalPhase(a),
    "PauliRot": lambda a: qml.PauliRot(a, "XIY", [2, 0, 1]),
    "PauliRot, identity": lambda a: qml.PauliRot(a, "II", [0, 1]),
    "PCPhase": lambda a: qml.PCPhase(a, 3, [0, 1, 2]),
    "Evolution": lambda a: qml.evolve(COMMUTING, a),
    "Evolution, not commuting": lambda a: qml.evolve(NON_COMMUTING, a),
    "Exp": lambda a: qml.exp(qml.X(0) @ qml.Y(1), 0.5j * a),
    "Prod": lambda a: qml.prod(qml.RY(a, 0), qml.CNOT([0, 1]), qml.RX(a, 1)),
    "ChangeOpBasis": lambda a: qml.change_op_basis(qml.RY(a, 0), qml.CRZ(a, [0, 1])),
    "QubitUnitary": lambda a: qml.QubitUnitary(build_rotation_matrix(a), 0),
    "ControlledQubitUnitary": lambda a: qml.ControlledQubitUnitary(build_rotation_matrix(a), [1, 0]),
    "DiagonalQubitUnitary": lambda a: qml.DiagonalQubitUnitary(math.exp(1j * build_weights(a, 8)), [0, 1, 2]),
    "SpecialUnitary": lambda a: qml.SpecialUnitary(build_weights(a, 3), 0),
    "BlockEncode": lambda a: qml.BlockEncode(0.5 * build_real_rotation_matrix(a), [0, 1]),
    "FABLE": lambda a: qml.FABLE(0.5 * build_real_rotation_matrix(a), [0, 1, 2]),
    "BasisRotation": lambda a: qml.BasisRotation([0, 1], build_real_rotation_matrix(a)),
    "StatePrep": lambda a: qml.StatePrep(build_amplitudes(a), [1, 0]),
    "AmplitudeEmbedding": lambda a: qml.AmplitudeEmbedding(2 * build_amplitudes(a), [0, 1], normalize=True),
    "MottonenStatePreparation": lambda a: qml.MottonenStatePreparation(build_amplitudes(a), [0, 1]),
    "MultiplexerStatePreparation": lambda a: qml.MultiplexerStatePreparation(build_amplitudes(a), [0, 1]),
    "QROMStatePreparation": lambda a: qml.QROMStatePreparation(build_amplitudes(a), [0, 1], [2, 3]),
    "Superposition": lambda a: qml.Superposition(
        build_real_rotation_matrix(a)[0], np.array([[0, 1], [1, 0]]), [0, 1], 2
    ),
    "ArbitraryStatePreparation": lambda a: qml.ArbitraryStatePreparation(build_weights(a, 6), [0, 1]),
    "ArbitraryUnitary": lambda a: qml.ArbitraryUnitary(build_weights(a, 3), [0]),
    "AngleEmbedding": lambda a: qml.AngleEmbedding(build_weights(a, 2), [2, 0, 1], "Y"),
    "IQPEmbedding": lambda a: qml.IQPEmbedding(build_weights(a, 2), [0, 1]),
    "QAOAEmbedding": lambda a: qml.QAOAEmbedding(build_weights(a, 2), build_weights(a, 1, 3), [0, 1]),
    "BasicEntanglerLayers": lambda a: qml.BasicEntanglerLayers(build_weights(a, 1, 3), [0, 1, 2]),
    "StronglyEntanglingLayers": lambda a: qml.StronglyEntanglingLayers(build_weights(a, 1, 2, 3), [0, 1]),
    "RandomLayers": lambda a: qml.RandomLayers(build_weights(a, 1, 3), [2, 1, 0], seed=3),
    "SimplifiedTwoDesign": lambda a: qml.SimplifiedTwoDesign(build_weights(a, 2), build_weights(a, 1, 1, 2), [0, 1]),
    "GateFabric": lambda a: qml.GateFabric(build_weights(a, 1, 1, 2), range(4), np.array([1, 1, 0, 0])),
    "ParticleConservingU1": lambda a: qml.ParticleConservingU1(build_weights(a, 1, 1, 2), [0, 1], np.array([1, 0])),
    "ParticleConservingU2": lambda a: qml.ParticleConservingU2(build_weights(a, 1, 3), [0, 1], np.array([1, 0])),
    "AllSinglesDoubles": lambda a: qml.AllSinglesDoubles(build_weights(a, 1), range(3), np.array([1, 0, 0]), [[0, 2]]),
    "FermionicSingleExcitation": lambda a: qml.FermionicSingleExcitation(a, [0, 1, 2]),
    "FermionicDoubleExcitation": lambda a: qml.FermionicDoubleExcitation(a, [0, 1], [2, 3]),
    "UCCSD": lambda a: qml.UCCSD(build_weights(a, 1), range(3), [[0, 1, 2]], init_state=np.array([1, 0, 0])),
    "kUpCCGSD": lambda a: qml.kUpCCGSD(build_weights(a, 1, 6), range(4), init_state=np.array([1, 1, 0, 0])),
    "IQP": lambda a: qml.IQP(build_weights(a, 2), 2, [[[0]], [[0, 1]]], False),
    "MPS": lambda a: qml.MPS(range(3), 2, apply_block, 2, build_weights(a, 2, 2)),
    "TTN": lambda a: qml.TTN(range(4), 2, apply_block, 2, build_weights(a, 3, 2)),
    "MERA": lambda a: qml.MERA(range(4), 2, apply_block, 2, build_weights(a, 5, 2)),
    "TwoLocalSwapNetwork": lambda a: qml.templates.TwoLocalSwapNetwork(
        range(3), lambda index, wires, param: qml.CRY(param, index), build_weights(a, 3)
    ),
    "Select": lambda a: qml.Select([qml.RY(a, 2), qml.RX(a, 2), qml.X(2), qml.RZ(a, 2)], [0, 1]),
    "SelectPauliRot": lambda a: qml.SelectPauliRot(build_weights(a, 4), [0, 1], 2, "Y"),
    "ControlledSequence": lambda a: qml.ControlledSequence(qml.RY(a, 2), [0, 1]),
    "QuantumPhaseEstimation": lambda a: qml.QuantumPhaseEstimation(qml.RY(a, 2), estimation_wires=[0, 1]),
    "Reflection": lambda a: qml.Reflection(qml.prod(qml.RY(a, 0), qml.H(1)), a),
    "AmplitudeAmplification": lambda a: qml.AmplitudeAmplification(qml.RY(a, 0), qml.Z(0)),
    "GQSP": lambda a: qml.GQSP(qml.RY(a, 1), build_weights(a, 3, 2), 0),
    "QSVT": lambda a: qml.QSVT(qml.H(0), [qml.RZ(a, 0), qml.RZ(2 * a, 0)]),
    "HilbertSchmidt": lambda a: qml.HilbertSchmidt(qml.RY(a, 1), qml.H(0)),
    "LocalHilbertSchmidt": lambda a: qml.LocalHilbertSchmidt(qml.CRY(a, [2, 3]), qml.CZ([0, 1])),
    "PrepSelPrep": lambda a: qml.PrepSelPrep(qml.dot([1 + a, 0.5], [qml.X(1), qml.Z(1)]), [0]),
    "Qubitization": lambda a: qml.Qubitization(qml.dot([1 + a, 0.5], [qml.X(1), qml.Z(1)]), [0]),
    "ApproxTimeEvolution": lambda a: qml.ApproxTimeEvolution(NON_COMMUTING, a, 2),
    "CommutingEvolution": lambda a: qml.CommutingEvolution(qml.Z(0) @ qml.Z(1) + 0.5 * qml.X(2), a),
    "TrotterProduct": lambda a: qml.TrotterProduct(NON_COMMUTING, a, order=2),
    "TrotterProduct, by a coefficient": lambda a: qml.TrotterProduct(
        qml.sum(qml.s_prod(a, qml.X(0)), qml.s_prod(0.5, qml.Z(0))), 1.0, check_hermitian=False
    ),
    "TrotterizedQfunc": lambda a: qml.TrotterizedQfunc(a, qfunc=apply_trotter_step, wires=[0, 1]),
    "QDrift": lambda a: qml.QDrift(NON_COMMUTING, a, n=2, seed=0),
}

OPERATIONS = CONSTANT_OPERATIONS | PARAMETRIZED_OPERATIONS

NOT_QUBIT_GATES = {
    *("Hermitian", "Projector", "SparseHamiltonian", "QubitDensityMatrix", "SubroutineOp"),
    *("DisplacementEmbedding", "SqueezingEmbedding", "CVNeuralNetLayers", "Interferometer"),
    "QutritBasisStatePreparation",
}
"""What PennyLane exports from the same modules: observables, mixed states, and gates on other systems."""

MODIFIERS = {
    "plain": lambda op: op,
    "ctrl": lambda op: qml.ctrl(op, "a"),
    "ctrl by 2": lambda op: qml.ctrl(op, ["a", "b"], [1, 0]),
    "ctrl by 3": lambda op: qml.ctrl(op, ["a", "b", "c"]),
    "adjoint": qml.adjoint,
    "pow 2": lambda op: qml.pow(op, 2),
    "pow 0.5": lambda op: qml.pow(op, 0.5),
}
