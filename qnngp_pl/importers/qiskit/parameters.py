"""Classification and ordering of a Qiskit or OpenQASM circuit's parameters as features and weights."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from qiskit.circuit import Parameter

from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.qiskit.openqasm import STDGATES

FEATURE_NAME = re.compile(r"_?x[\[\]_\d]*")
"""x, x0, x[0], or _x_0_ as Qiskit exports it."""


def restore_exported_names(names: Sequence[str]) -> dict[str, str]:
    """Map the inputs of an OpenQASM program to their names before Qiskit exported them.

    Qiskit writes ``w[0]`` as ``_w_0_``, and adds a number to a name that a gate has: ``x`` becomes ``x_0``.
    """
    stems = {name: re.sub(r"_\d+$", "", name) for name in names}
    stem_counts = Counter(stems.values())
    return {
        name: stem if stem in STDGATES and stem_counts[stem] == 1 else re.sub(r"^_(.+)_(\d+)_$", r"\1[\2]", name)
        for name, stem in stems.items()
    }


def _split_digits(name: str) -> list[int | str]:
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"(\d+)", name))]


def split_parameters(
    original_names: Mapping[str, str], inputs: Iterable[Parameter | str] | Parameter | str | None
) -> tuple[list[str], list[str]]:
    """Return the names of the weights and of the features, from each parameter's name and its original name.

    An item of ``inputs`` is a parameter's current or original name, or the name of a vector or array of parameters.
    """
    names = sorted(original_names, key=lambda name: _split_digits(original_names[name]))
    if inputs is None:
        requested = features = list(filter(FEATURE_NAME.fullmatch, names))
        is_complete = True
    else:
        requested = list(map(str, [inputs] if isinstance(inputs, Parameter | str) else inputs))
        vectors: dict[str, list[str]] = {}
        for name in names:
            vectors.setdefault(original_names[name].partition("[")[0], []).append(name)
        matches = vectors | {original_names[name]: [name] for name in names} | {name: [name] for name in names}
        features = [name for requested_name in requested for name in matches.get(requested_name, [])]
        is_complete = matches.keys() >= set(requested)
    feature_set = set(features)
    if not features or not is_complete or len(feature_set) < len(features):
        raise InputError(
            f"inputs must name different parameters of the circuit, which has {names[:20]}; got {requested}"
        )
    return [name for name in names if name not in feature_set], features
