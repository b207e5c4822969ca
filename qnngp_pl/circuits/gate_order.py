"""An order of gates that minimizes the number of live qubits.

A qubit is *live* from its first gate to its last, and a simulator needs to hold only the live qubits. A gate's
*support* is the one or two qubits that it acts on.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

type GateOrderEvent = tuple[Literal["start", "gate", "finish"], int]
"""("start", qubit), ("gate", index of the gate) or ("finish", qubit)."""

type GateSupports = Sequence[tuple[int, ...]]
"""The support of each gate, in the circuit's order."""


class GateOrderCost(NamedTuple):
    """The cost of simulating gates in a given order.

    Attributes:
        max_live_qubit_count: The maximum number of simultaneously live qubits.
        total_state_size: The size of the state, summed over the gates.
    """

    max_live_qubit_count: int
    total_state_size: int


class _GateOrderBuilder:
    """Builds a list of events by finishing one qubit after another.

    Attributes:
        events: The order so far.
        live_qubits: The qubits that have started and not finished, oldest first.
        unstarted_mask: A bitmask of the qubits that have not started.
        finished_qubits: The qubits that have finished.
        dependency_masks: For each qubit, a bitmask of the qubits that must start before it can finish.
    """

    def __init__(self, supports: GateSupports, qubit_count: int) -> None:
        self.events: list[GateOrderEvent] = []
        self.live_qubits: dict[int, None] = {}
        self.unstarted_mask = (1 << qubit_count) - 1
        self.finished_qubits: set[int] = set()
        self._supports = supports
        self._is_applied = [False] * len(supports)
        self.dependency_masks = [1 << qubit for qubit in range(qubit_count)]
        # The gates just before each gate on its qubits, and the last gate of each qubit that has one.
        self._previous_gates: list[list[int]] = []
        self._last_gates: dict[int, int] = {}
        for index, support in enumerate(supports):
            self._previous_gates.append([self._last_gates[qubit] for qubit in support if qubit in self._last_gates])
            joint_mask = self.dependency_masks[support[0]] | self.dependency_masks[support[-1]]
            for qubit in support:
                self._last_gates[qubit] = index
                self.dependency_masks[qubit] = joint_mask

    def finish_qubit(self, qubit: int) -> None:
        """Apply the last gate of ``qubit``, after every gate that it depends on."""
        last_gate = self._last_gates.get(qubit)
        if last_gate is None:
            self._allocate_qubit(qubit)
            self._release_qubit(qubit)
            return
        is_applied = self._is_applied
        stack = [last_gate]
        while stack:
            pending_gates = [
                predecessor for predecessor in self._previous_gates[stack[-1]] if not is_applied[predecessor]
            ]
            if pending_gates:
                stack += pending_gates
                continue
            index = stack.pop()
            if not is_applied[index]:
                self._apply_gate(index)

    def _apply_gate(self, index: int) -> None:
        """Add gate ``index``. Allocate each qubit for which it is the first gate, and release each after its last."""
        self._is_applied[index] = True
        support = self._supports[index]
        for qubit in support:
            if qubit not in self.live_qubits:
                self._allocate_qubit(qubit)
        self.events.append(("gate", index))
        for qubit in support:
            if self._last_gates[qubit] == index:
                self._release_qubit(qubit)

    def _allocate_qubit(self, qubit: int) -> None:
        self.events.append(("start", qubit))
        self.live_qubits[qubit] = None
        self.unstarted_mask ^= 1 << qubit

    def _release_qubit(self, qubit: int) -> None:
        self.events.append(("finish", qubit))
        del self.live_qubits[qubit]
        self.finished_qubits.add(qubit)


def order_gates(supports: GateSupports, qubit_count: int, newest_first: bool = False) -> list[GateOrderEvent]:
    """Reorder the gates, keeping their order on each qubit, and add an event for each qubit's start and finish.

    The next qubit to finish is the live one that needs the fewest others to start. Ties go to the oldest, which moves
    a frontier across a lattice, or with ``newest_first`` to the newest, which follows one branch to its end.
    """
    builder = _GateOrderBuilder(supports, qubit_count)

    def count_required_starts(qubit: int) -> int:
        return (builder.dependency_masks[qubit] & builder.unstarted_mask).bit_count()

    # Each pass of this loop finishes one connected component of the circuit.
    for first_qubit in sorted(range(qubit_count), key=count_required_starts):
        if first_qubit in builder.finished_qubits:
            continue
        builder.finish_qubit(first_qubit)
        while builder.live_qubits:
            candidates = reversed(builder.live_qubits) if newest_first else iter(builder.live_qubits)
            builder.finish_qubit(min(candidates, key=count_required_starts))
    return builder.events


def compute_gate_order_cost(events: Sequence[GateOrderEvent], qubit_dimension: int) -> GateOrderCost:
    """Return the cost of ``events`` for a state that grows by a factor of ``qubit_dimension`` per live qubit."""
    live_count = 0
    max_live_count = 0
    total_state_size = 0
    for event, _ in events:
        if event == "gate":
            total_state_size += qubit_dimension**live_count
        elif event == "start":
            live_count += 1
            max_live_count = max(max_live_count, live_count)
        else:
            live_count -= 1
    return GateOrderCost(max_live_count, total_state_size)


def find_best_gate_order(supports: GateSupports, qubit_count: int, qubit_dimension: int) -> list[GateOrderEvent]:
    """Return the result of ``order_gates`` for the tie-breaking rule with the smaller total state size."""
    orders = [order_gates(supports, qubit_count, newest_first) for newest_first in (False, True)]
    return min(orders, key=lambda order: compute_gate_order_cost(order, qubit_dimension).total_state_size)
