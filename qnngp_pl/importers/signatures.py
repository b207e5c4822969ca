"""Adaptation of a user's quantum function with any signature to the signature (weights, x)."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.arrays import Tensor
from qnngp_pl.utils.validation import check_integer

type Shape = tuple[int, ...]

type WeightShape = int | Sequence[int] | Mapping[str, int | Sequence[int]]
"""One shape, or a shape for each of several named arrays."""

INPUT_NAMES = {"x", "xs", "data", "datum", "input", "inputs", "feature", "features", "feats", "sample", "point"}
WEIGHT_NAMES = {"w", "weight", "weights", "param", "params", "parameters", "theta", "thetas"}
"""Argument names that identify the weights, as ``INPUT_NAMES`` identify the input."""


def check_weight_shape(sizes: int | Sequence[int]) -> Shape:
    """Return ``sizes`` as a tuple of positive integers."""
    return tuple(check_integer("weight_shape", size) for size in np.atleast_1d(sizes).tolist())


@dataclass(frozen=True, eq=False)
class FunctionAdapter:
    """Calls ``function`` with one array of weights and one input.

    Attributes:
        function: The user's quantum function.
        shape: The shape of the weights.
        named_shapes: The shape of each named weight array, if any. The weights are then their flat concatenation.
        has_weight_arguments: Whether the named arrays are separate arguments, rather than entries of one dictionary.
        input_name: The name of the argument that takes x, or None if there is none.
        is_input_first: Whether x precedes the weights.
        is_order_guessed: Whether neither ``inputs`` nor the argument names determined the order.
    """

    function: Callable[..., Any]
    shape: Shape
    named_shapes: dict[str, Shape]
    has_weight_arguments: bool
    input_name: str | None
    is_input_first: bool
    is_order_guessed: bool = False

    def __call__(self, weights: Tensor, x: Tensor) -> Any:
        """Call ``function`` with ``weights`` and ``x`` arranged as its signature requires."""
        if self.named_shapes:
            ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.named_shapes.values()])
            flat_arrays = np.split(weights, ends[:-1])
            weights = {
                name: array.reshape(self.named_shapes[name])[()]
                for name, array in zip(self.named_shapes, flat_arrays, strict=True)
            }
        if self.has_weight_arguments:
            return self.function(**weights, **({self.input_name: x} if self.input_name else {}))
        if self.input_name is None:
            return self.function(weights)
        return self.function(x, weights) if self.is_input_first else self.function(weights, x)


def _list_unbound_arguments(function: Callable[..., Any], input_name: str | None, min_count: int) -> list[str]:
    """Return the arguments to supply: the first ``min_count``, those without a default, and any named as an input."""
    names: list[str] = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            return [*names, *("weights", "x")[len(names) :]]
        is_leading = len(names) < min_count and parameter.kind is not parameter.KEYWORD_ONLY
        is_input = parameter.name == input_name or (len(names) < 2 and parameter.name.lower() in INPUT_NAMES)
        if parameter.kind is not parameter.VAR_KEYWORD and (
            parameter.default is parameter.empty or is_leading or is_input
        ):
            names.append(parameter.name)
    return names


def _is_input_first(first: str, second: str) -> bool:
    first, second = first.lower(), second.lower()
    if first in WEIGHT_NAMES or second in INPUT_NAMES:
        return False
    return first in INPUT_NAMES or second in WEIGHT_NAMES


def adapt_function(
    function: Callable[..., Any], weight_shape: WeightShape, inputs: str | None, has_input: bool
) -> FunctionAdapter:
    """Wrap ``function``, given the arguments of ``from_pennylane``. ``has_input`` is whether they declare an input."""
    named_shapes: dict[str, Shape] = {}
    if isinstance(weight_shape, Mapping):
        named_shapes = {name: check_weight_shape(sizes) for name, sizes in weight_shape.items()}
        shape = check_weight_shape(sum(np.prod(sizes, dtype=int) for sizes in named_shapes.values()))
    else:
        shape = check_weight_shape(weight_shape)

    arguments = _list_unbound_arguments(function, inputs, min_count=1 + has_input)
    if inputs is not None and inputs not in arguments:
        raise InputError(f"inputs must name one of the circuit's arguments, {', '.join(arguments)}; got {inputs!r}")
    has_weight_arguments = bool(named_shapes) and set(named_shapes) <= set(inspect.signature(function).parameters)
    if has_weight_arguments:
        other_arguments = [name for name in arguments if name not in named_shapes]
        if len(other_arguments) <= 1:
            return FunctionAdapter(function, shape, named_shapes, True, next(iter(other_arguments), None), False)
    elif len(arguments) == 1:
        return FunctionAdapter(function, shape, named_shapes, False, None, False)
    elif len(arguments) == 2:
        is_first = arguments[0] == inputs if inputs else _is_input_first(*arguments)
        is_order_guessed = not inputs and (INPUT_NAMES | WEIGHT_NAMES).isdisjoint(map(str.lower, arguments))
        return FunctionAdapter(
            function, shape, named_shapes, False, arguments[0 if is_first else 1], is_first, is_order_guessed
        )
    raise InputError(
        f"the circuit must take its weights and at most one input, but it takes: {', '.join(arguments) or 'nothing'}. "
        "Name several arrays of weights in weight_shape, and fix any other argument with functools.partial"
    )
