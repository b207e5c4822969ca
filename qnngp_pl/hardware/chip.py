"""A chip's calibration as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import pi
from typing import Any, NamedTuple, Self, override

from qnngp_pl.exceptions import InputError

MAX_COUPLER_ERROR = 0.1
"""The largest gate error of a working coupler. It is far above a healthy coupler's, and below a dead one's 1."""

MAX_QUBIT_ERROR = 0.02
"""The largest SX error of a working qubit. A shallow circuit's pulses would then already cost much of its signal."""

MAX_READOUT_ERROR = 0.15
"""The largest readout error of a working qubit. Readout then takes 30% of its signal."""

MISSING_ENTANGLER_PHASES = (pi / 2, pi / 2, -pi / 2)
"""The ``NoiseCorrections.phases`` that equal a second CZ, which cancels the first."""

type QubitPair = tuple[int, int]
"""The indices of two qubits."""


def sort_pair(a: int, b: int) -> QubitPair:
    """Return the key of the coupler between qubits ``a`` and ``b`` in either direction: the lower index first."""
    return min(a, b), max(a, b)


class Qubit(NamedTuple):
    """The calibration of one physical qubit. Times are in seconds.

    Attributes:
        error: The error of one SX pulse.
        misread_0: The probability of reading 1 when the qubit is 0.
        misread_1: The probability of reading 0 when the qubit is 1.
        t1: The relaxation time, if it is known.
        t2: The dephasing time, if it is known.
        duration: The duration of one SX pulse.
        readout_duration: The duration of a measurement.
    """

    error: float
    misread_0: float
    misread_1: float
    t1: float | None = None
    t2: float | None = None
    duration: float = 0.0
    readout_duration: float = 0.0

    @property
    def readout_error(self) -> float:
        """The mean of ``misread_0`` and ``misread_1``."""
        return (self.misread_0 + self.misread_1) / 2


class Coupler(NamedTuple):
    """The calibration of one direction of the native two-qubit gate.

    Attributes:
        first: The index of the gate's first qubit.
        second: The index of its second qubit.
        error: The error of one gate.
        duration: The duration of one gate, in seconds.
    """

    first: int
    second: int
    error: float
    duration: float = 0.0


@dataclass(frozen=True)
class NoiseCorrections:
    """The differences of a chip's noise from its calibration, as fitted by an audit or assumed by a rehearsal.

    Attributes:
        damping: By qubit, a factor on the signal that it reads out. At 0 it returns uniformly random bits.
        phases: By coupler, the angles of three error rotations that follow each of its gates: about Z on the lower
            qubit, about Z on the higher, and about ZZ.
        error_factor: A factor on every calibrated error.
        idle: The seconds for which both qubits idle, and decay, after each two-qubit gate.
    """

    damping: Mapping[int, float] = field(default_factory=dict)
    phases: Mapping[QubitPair, tuple[float, ...]] = field(default_factory=dict)
    error_factor: float = 1.0
    idle: float = 0.0

    def to_json(self) -> dict[str, Any]:
        """Serialize the fields, with each mapping as a list of items."""
        return {
            "damping": list(self.damping.items()),
            "phases": list(self.phases.items()),
            "error_factor": self.error_factor,
            "idle": self.idle,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Deserialize the result of ``to_json``."""
        phases = {sort_pair(*pair): tuple(angles) for pair, angles in stored["phases"]}
        return cls(dict(stored["damping"]), phases, stored["error_factor"], stored["idle"])


@dataclass(frozen=True, eq=False, repr=False)
class Chip:
    """A quantum processor's qubits and couplers, as calibrated at one time. Get one with ``qnngp_pl.chip(name)``.

    Attributes:
        name: The backend's name.
        qubits: Every qubit, working or not, in the order of their physical indices.
        couplers: Every direction in which the native two-qubit gate is available, working or not.
        gate: The name of that gate: "cz", "ecr" or "cx".
        repetition_delay: The delay between two shots, in seconds.
        calibrated: The date and time of the calibration, or "" if unknown.
        positions: The ``(x, y)`` of each qubit for drawing, or empty if unknown.
        departures: Corrections that a simulator applies to the calibrated noise. They do not affect layouts.
        is_twirled: Whether circuits run twirled, which changes their number of one-qubit pulses.

    Example:
        A chain of three qubits whose second coupler is dead:

        >>> qubit = qg.Qubit(error=0.0003, misread_0=0.01, misread_1=0.02)
        >>> chip = qg.Chip("toy", (qubit,) * 3, (qg.Coupler(0, 1, error=0.004), qg.Coupler(1, 2, error=1.0)))
        >>> chip
        Chip('toy', 3 of 3 qubits working)
        >>> chip.working_couplers
        {(0, 1): 0.004}
    """

    name: str
    qubits: tuple[Qubit, ...]
    couplers: tuple[Coupler, ...]
    gate: str = "cz"
    repetition_delay: float = 250e-6
    calibrated: str = ""
    positions: tuple[tuple[float, float], ...] = ()
    departures: NoiseCorrections = field(default_factory=NoiseCorrections)
    is_twirled: bool = False

    @override
    def __repr__(self) -> str:
        return f"Chip({self.name!r}, {len(self.working_qubits)} of {len(self.qubits)} qubits working)"

    @cached_property
    def _coupler_errors(self) -> dict[QubitPair, float]:
        """The error of each undirected pair, in its worse direction."""
        errors: dict[QubitPair, float] = {}
        for coupler in self.couplers:
            pair = sort_pair(coupler.first, coupler.second)
            errors[pair] = max(coupler.error, errors.get(pair, 0))
        return errors

    def coupler_error(self, a: int, b: int) -> float:
        """Return the error of the gate between the coupled qubits ``a`` and ``b``, in its worse direction."""
        return self._coupler_errors[sort_pair(a, b)]

    def couples(self, a: int, b: int) -> bool:
        """Return whether a coupler, working or not, joins the qubits ``a`` and ``b``."""
        return sort_pair(a, b) in self._coupler_errors

    @cached_property
    def working_qubits(self) -> list[int]:
        """The indices, in order, of the qubits whose pulse and readout errors are small enough to use."""
        return [
            index
            for index, qubit in enumerate(self.qubits)
            if qubit.error <= MAX_QUBIT_ERROR and qubit.readout_error <= MAX_READOUT_ERROR
        ]

    @cached_property
    def working_couplers(self) -> dict[QubitPair, float]:
        """The error of each usable coupler between working qubits, by pair with the lower index first.

        IBM lists dead couplers as present, with an error of 1, so they are filtered here.
        """
        working = set(self.working_qubits)
        return {
            pair: error
            for pair, error in sorted(self._coupler_errors.items())
            if error <= MAX_COUPLER_ERROR and working.issuperset(pair)
        }

    def to_json(self) -> dict[str, Any]:
        """Serialize the chip. Qubits and couplers become lists, so the order of their fields is part of the format."""
        corrections = {} if self.departures == NoiseCorrections() else {"departures": self.departures.to_json()}
        twirling = {"is_twirled": True} if self.is_twirled else {}
        return (
            corrections
            | twirling
            | {
                "name": self.name,
                "gate": self.gate,
                "repetition_delay": self.repetition_delay,
                "calibrated": self.calibrated,
                "qubits": [list(qubit) for qubit in self.qubits],
                "couplers": [list(coupler) for coupler in self.couplers],
                "positions": [list(position) for position in self.positions],
            }
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Deserialize the result of ``to_json``."""
        return cls(
            name=stored["name"],
            qubits=tuple(Qubit(*row) for row in stored["qubits"]),
            couplers=tuple(Coupler(*row) for row in stored["couplers"]),
            gate=stored["gate"],
            repetition_delay=stored["repetition_delay"],
            calibrated=stored["calibrated"],
            positions=tuple(tuple(position) for position in stored["positions"]),
            departures=NoiseCorrections.from_json(stored["departures"])
            if "departures" in stored
            else NoiseCorrections(),
            is_twirled=stored.get("is_twirled", False),
        )


def check_chip(chip: object) -> Chip:
    """Return ``chip``, or raise ``InputError`` if it is not a ``Chip``, such as a chip's name."""
    if not isinstance(chip, Chip):
        raise InputError(f"chip must be a Chip, such as qnngp_pl.chip('fake_fez'), got {chip!r}")
    return chip
