"""Entries that stand for several models: lists of shapes or other sizes, and operators."""

from collections.abc import Callable
from itertools import product
from typing import Any

from inferpace.errors import InputError
from inferpace.operators import PREFIX, find_cases
from inferpace.suite.shapes import parse_shapes

Tables = dict[str, Any]


def expanded(models: Tables, operators: list[str]) -> Tables:
    """The raw TOML tables with one entry for each model. Anything odd is left to validation."""
    forms = {name: forms_of(table) for name, table in models.items() if isinstance(table, dict)}
    result: Tables = {}
    for name, table in models.items():
        if name not in forms:
            result[name] = table
        elif isinstance(original := table.get("variant_of"), str) and original in forms:
            for suffix in forms[original]:
                result[name + suffix] = table | {"variant_of": original + suffix}
        else:
            result |= {name + suffix: table | keys for suffix, keys in forms[name].items()}
    return operator_tables(operators) | result if operators else result


def operator_tables(typed: list[str]) -> Tables:
    """A model table for each case of these operators, by model name."""
    return {PREFIX + case: {"operator": case} for one in typed for case in find_cases(one)}


def forms_of(table: Tables) -> dict[str, Tables]:
    """For each suffix of the model's name, the keys that make that model."""
    labels: dict[str, Callable[[Any], str]] = {"shape": _shape_label, "batch": "b{}".format}
    labels |= {"prompt_tokens": "p{}".format, "new_tokens": "n{}".format}
    choices = [
        [(f"@{label(value)}", key, value) for value in table[key]]
        for key, label in labels.items()
        if isinstance(table.get(key), list)
    ]
    if not all(choices):
        raise InputError("a list of shapes, batch sizes or lengths must not be empty")
    return {
        "".join(suffix for suffix, _, _ in picked): {key: value for _, key, value in picked}
        for picked in product(*choices)
    }


def _shape_label(text: object) -> str:
    if not isinstance(text, str):
        raise InputError('write a shape in quotes, as in shape = "[1,3,224,224]"')
    shapes, sizes = parse_shapes(text)
    parts = [*shapes.values(), *([tuple(sizes.values())] if sizes else [])]
    return "_".join("x".join(map(str, part)) for part in parts)
