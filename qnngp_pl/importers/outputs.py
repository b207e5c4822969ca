"""Conversion of a quantum function's measurements to the outputs of an ansatz."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.measurements import ExpectationMP, MeasurementProcess, ProbabilityMP
from pennylane.operation import Operator

from qnngp_pl import limits
from qnngp_pl.circuits.circuit import Observables
from qnngp_pl.circuits.outputs import Outputs
from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.operator_terms import PauliSum, to_pauli_sum
from qnngp_pl.importers.pennylane_gates import WireMap


def _list_observables(measurement: MeasurementProcess) -> Iterator[Operator]:
    """Yield the observable of each scalar in the result of ``measurement``."""
    if isinstance(measurement, ExpectationMP) and measurement.obs is not None:
        yield measurement.obs
    elif isinstance(measurement, ProbabilityMP) and measurement.obs is None and measurement.wires:
        limits.check_limit("the wires of an imported circuit's probs", len(measurement.wires), limits.MAX_MATRIX_WIRES)
        for bits in product((0, 1), repeat=len(measurement.wires)):
            yield qml.Projector(bits, measurement.wires)
    else:
        raise InputError(f"the circuit must return nothing, or expval or probs of named wires, got {measurement}")


def convert_measurements(measurements: Sequence[MeasurementProcess], wire_map: WireMap) -> Outputs:
    """Convert ``measurements`` to a single output for one ``expval``, or else to one output per returned scalar."""
    sums: list[PauliSum] = []
    constants = []
    with qml.QueuingManager.stop_recording():
        for operator in (operator for measurement in measurements for operator in _list_observables(measurement)):
            if not set(operator.wires) <= set(wire_map):
                raise InputError(f"the observable {operator} acts outside the wires {list(wire_map)}")
            try:
                terms = dict(to_pauli_sum(operator, wire_map))
            except DeviceError as error:
                raise InputError(str(error).partition(". ")[0]) from None
            constants.append(terms.pop((), 0.0))
            if not terms:
                raise InputError(f"output {len(sums)} of the circuit is a constant: {operator} has no Pauli term")
            sums.append(tuple(sorted(terms.items())))
    return Outputs(Observables.from_terms(sums), np.array(constants if len(sums) > 1 else constants[0]))
