"""OpenQASM 3 text as syntax trees, by the language's reference grammar."""

import re
from collections.abc import Iterator
from typing import Any, override

from antlr4 import CommonTokenStream, InputStream, PredictionMode
from antlr4.error.ErrorListener import ErrorListener
from openqasm3 import ast
from openqasm3.parser import QASM3ParsingError, QASMNodeVisitor, parse_version, qasm3Lexer, qasm3Parser

from qnngp_pl import limits
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.progress import log_progress

_COMMENT = r"//[^\n]*+|/\*(?>.*?(?:\*/|\Z))"
_DELIMITER = re.compile(
    rf"""{_COMMENT}|"[^"\n]*"|'[^'\n]*'|^[ \t]*(?:@\w|#?pragma\b)[^\n]*|[{{}}]|;(?!(?:\s|{_COMMENT})*+else\b)""",
    re.DOTALL | re.MULTILINE,
)
"""A brace, a semicolon that ends a statement, or text in which those have no meaning."""


class _SyntaxErrorListener(ErrorListener):
    @override
    def syntaxError(self, recognizer: Any, symbol: Any, line: int, column: int, message: str, error: Any) -> None:
        raise QASM3ParsingError(message.partition(" expecting {")[0], line)


def _split_statements(text: str) -> Iterator[tuple[str, int]]:
    """Yield consecutive fragments of ``text`` that hold complete statements, each with its line offset."""
    depth = start = line_offset = 0
    for match in _DELIMITER.finditer(text):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if match[0] == ";" and depth == 0:
            fragment = text[start : match.end()]
            yield fragment, line_offset
            line_offset += fragment.count("\n")
            start = match.end()
    yield text[start:], line_offset


def _parse_fragment(text: str) -> list[ast.Statement | ast.Pragma]:
    lexer = qasm3Lexer(InputStream(text))
    parser = qasm3Parser(CommonTokenStream(lexer))
    # The default, full-context prediction, gives the same trees and is 15 times slower.
    parser._interp.predictionMode = PredictionMode.SLL
    for recognizer in (lexer, parser):
        recognizer.removeErrorListeners()
        recognizer.addErrorListener(_SyntaxErrorListener())
    tree = parser.program()
    # The visitor fails on a tree without tokens.
    return list(QASMNodeVisitor().visitProgram(tree).statements) if tree.stop else []


def parse_statements(text: str) -> list[tuple[ast.Statement | ast.Pragma, int]]:
    """Return each top-level statement, and the offset from the line numbers of its spans to those of ``text``.

    Repeated statements are parsed once, and share their tree.
    """
    limits.check_limit("bytes of OpenQASM", len(text), limits.MAX_QASM_BYTES)
    if (version := parse_version(text)) and version[0] != 3:
        raise InputError(f"the program must be OpenQASM 3, got version {'.'.join(map(str, version))}")
    trees: dict[str, list[ast.Statement | ast.Pragma]] = {}
    statements = []
    for fragment, line_offset in log_progress(list(_split_statements(text)), "Parsing OpenQASM"):
        if fragment not in trees:
            try:
                trees[fragment] = _parse_fragment(fragment)
            except QASM3ParsingError as error:
                reason = re.sub(r"^L\d+(:C\d+)?: ", "", str(error))
                raise InputError(f"line {line_offset + (error.line or 1)}: not valid OpenQASM 3: {reason}") from None
        statements += [(statement, line_offset) for statement in trees[fragment]]
    return statements
