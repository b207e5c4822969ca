"""Parsing a config's YAML within limits of size, with the line of each key and the source text of each scalar.

Throughout, ``origin`` says where the text came from, and starts every error message.
"""

from dataclasses import dataclass
from typing import override

from ruamel.yaml import YAML, YAMLError, events, nodes
from ruamel.yaml.constructor import RoundTripConstructor, SafeConstructor

from qnngp_pl import limits
from qnngp_pl.exceptions import InputError, LimitError
from qnngp_pl.utils.text_files import LocatedInputError

TAG_PREFIX = "tag:yaml.org,2002:"


@dataclass(frozen=True)
class Scalar:
    """A number, a boolean or null. Its key decides whether the parsed ``value`` or the source ``text`` is meant."""

    value: float | bool | None
    text: str

    @override
    def __str__(self) -> str:
        return self.text


class _ConfigConstructor(RoundTripConstructor):
    """A constructor of mappings with line numbers, lists, strings and ``Scalar``. It rejects every other tag."""

    def construct_text(self, node: nodes.ScalarNode) -> str:
        """Return the source text. JSON writes an emoji as a surrogate pair, which YAML leaves undecoded."""
        text = str(SafeConstructor.construct_scalar(self, node))
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def construct_typed_scalar(self, node: nodes.ScalarNode) -> Scalar:
        """Return the parsed value together with its source text."""
        return Scalar(SafeConstructor.yaml_constructors[node.tag](self, node), node.value)

    yaml_constructors = {
        None: SafeConstructor.construct_undefined,
        TAG_PREFIX + "map": RoundTripConstructor.construct_yaml_map,
        TAG_PREFIX + "seq": RoundTripConstructor.construct_yaml_seq,
        **dict.fromkeys([TAG_PREFIX + name for name in ("str", "timestamp", "value")], construct_text),
        **dict.fromkeys([TAG_PREFIX + name for name in ("int", "float", "bool", "null")], construct_typed_scalar),
    }


def _check_size(text: str, origin: str) -> None:
    """Count the parser's events, with each alias expanded, before anything is built from them."""
    node_count_by_anchor: dict[str, int] = {}
    # The anchor of each list or mapping that has not ended, and the document's node count at its start.
    open_collections: list[tuple[str | None, int]] = []
    node_count = 0
    for event in YAML().parse(text):
        if isinstance(event, events.CollectionStartEvent):
            open_collections.append((event.anchor, node_count))
        elif isinstance(event, events.CollectionEndEvent):
            anchor, initial_node_count = open_collections.pop()
            if anchor:
                node_count_by_anchor[anchor] = node_count - initial_node_count
        elif isinstance(event, events.AliasEvent):
            node_count += node_count_by_anchor.get(event.anchor, 0)
            if any(event.anchor == anchor for anchor, _ in open_collections):
                # A collection that contains itself expands without end.
                node_count += limits.MAX_CONFIG_NODES
        node_count += 1
        if len(open_collections) > limits.MAX_CONFIG_DEPTH or node_count > limits.MAX_CONFIG_NODES:
            raise LimitError(
                f"{origin}, line {event.start_mark.line + 1}: over the limit of {limits.MAX_CONFIG_DEPTH} levels of "
                f"nesting or {limits.MAX_CONFIG_NODES:,} values, aliases included"
            )


def _format_syntax_error(error: Exception, origin: str) -> str:
    """Return the parser's message in one line, with its line number if that is known."""
    mark = getattr(error, "problem_mark", None)
    location = f"{origin}, line {mark.line + 1}" if mark else origin
    problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
    # The message for a duplicate key goes on to print both values, which may be whole sections.
    problem = problem.partition(" with value ")[0]
    hint = "; indent with spaces, not tabs" if "\\t" in problem else ""
    return f"{location}: not valid YAML: {problem}{hint}"


def parse_yaml(text: str, origin: str) -> object:
    """Parse ``text``. Raise ``InputError`` if it is malformed, is too large or has a duplicate key."""
    parser = YAML()
    parser.Constructor = _ConfigConstructor
    try:
        _check_size(text, origin)
        return parser.load(text)
    except InputError:
        # It is a ValueError too, but already has its location.
        raise
    except (YAMLError, ValueError, TypeError, LookupError) as error:
        raise LocatedInputError(_format_syntax_error(error, origin)) from None
