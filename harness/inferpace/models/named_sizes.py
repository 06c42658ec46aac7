"""Working out a dynamic dimension from the sizes that have names, as in `past + sequence`."""

import ast
import operator
from collections.abc import Callable, Collection, Mapping

_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
_WHOLE_SEQUENCE = "past_sequence_length + sequence_length"
_ALIASES = {"total_sequence_length": _WHOLE_SEQUENCE, "past_sequence_length + 1": _WHOLE_SEQUENCE}
"""What exporters call the length of a decoder's mask. The second holds for one new token only."""
_LONGEST_FORMULA = 200


def formula_of(dimension: str, all_dimensions: Collection[str]) -> ast.expr:
    """A dimension's name as arithmetic on names. A name that is none stands for itself."""
    if dimension in _ALIASES and {"past_sequence_length", "sequence_length"} <= set(all_dimensions):
        dimension = _ALIASES[dimension]
    try:
        formula = ast.parse(dimension[:_LONGEST_FORMULA], mode="eval").body
    except (SyntaxError, ValueError):
        return ast.Name(dimension)
    is_arithmetic = isinstance(formula, ast.BinOp) and all(map(_is_allowed, ast.walk(formula)))
    return formula if is_arithmetic else ast.Name(dimension)


def names_in(formula: ast.expr) -> list[str]:
    """The names that a formula needs."""
    return [part.id for part in ast.walk(formula) if isinstance(part, ast.Name)]


def evaluate(formula: ast.expr, sizes: Mapping[str, int]) -> int:
    """The value of a formula whose names all have a size."""
    if isinstance(formula, ast.BinOp):
        left, right = evaluate(formula.left, sizes), evaluate(formula.right, sizes)
        is_division = isinstance(formula.op, ast.Div | ast.FloorDiv)
        return 0 if is_division and not right else _OPERATORS[type(formula.op)](left, right)
    return sizes[formula.id] if isinstance(formula, ast.Name) else int(ast.literal_eval(formula))


def _is_allowed(part: ast.AST) -> bool:
    if isinstance(part, ast.Constant):
        return isinstance(part.value, int)
    return isinstance(part, (ast.BinOp, ast.Name, ast.Load, *_OPERATORS))
