"""Guards against ways of calling asv that give a wrong verdict or lose results."""

import math
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from asv import commands, util
from asv.commands.compare import Compare

_NEVER_SIGNIFICANT_ROUNDS = 6


def invocation() -> Namespace:
    """asv's own command line. An environment is told nothing of it."""
    arguments: Namespace = commands.make_argparser()[0].parse_args()
    return arguments


def refuse_blind_rounds(arguments: Namespace) -> None:
    if (getattr(arguments, "attribute", None) or {}).get("rounds") == _NEVER_SIGNIFICANT_ROUNDS:
        raise util.UserError(
            "With exactly 6 rounds asv finds no change significant, however large. Take 8 or more."
        )


def judge_only_selected_cells(arguments: Namespace) -> None:
    """Left alone, `continuous -b` also judges the cells that some earlier run left on disk."""
    patterns = getattr(arguments, "bench", None)
    if not patterns:
        return
    print_table = Compare.print_table

    def selected(results: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        for name, params, values, *rest in results:
            labels = [f"{name}({', '.join(cell)})" if cell else name for cell in product(*params)]
            kept = [any(re.search(pattern, label) for pattern in patterns) for label in labels]
            masked = [v if keep else math.nan for v, keep in zip(values, kept, strict=True)]
            yield name, params, masked, *rest

    def print_selected(*args: Any, resultset_1: Any, resultset_2: Any, **kwargs: Any) -> Any:
        first, second = selected(resultset_1), selected(resultset_2)
        return print_table(*args, resultset_1=first, resultset_2=second, **kwargs)

    Compare.print_table = staticmethod(print_selected)
