"""Operator cases. Each other file here, but `case.py`, has a function `cases` for one operator."""

import pkgutil
from functools import cache
from importlib import import_module

from inferpace.errors import InputError, suggest
from inferpace.operators.case import Case

PREFIX = "ops:"


def operator_names() -> list[str]:
    """The names of the operators that have cases."""
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name != "case"]


def find_cases(typed: str) -> list[str]:
    """The cases that `all`, `mvn` or `mvn/CASE` means, each as `OPERATOR/CASE`."""
    if typed == "all":
        return [name for operator in operator_names() for name in _cases(operator)]
    operator, _, one = typed.partition("/")
    if operator not in operator_names():
        raise InputError(
            f"There is no operator '{operator}'. {suggest(operator, operator_names())}"
        )
    if one and typed not in _cases(operator):
        raise InputError(f"There is no case '{typed}'. {suggest(typed, _cases(operator))}")
    return [typed] if one else list(_cases(operator))


def get_case(name: str) -> Case:
    """The case that `OPERATOR/CASE` names."""
    return _cases(name.partition("/")[0])[name]


@cache
def _cases(operator: str) -> dict[str, Case]:
    module = import_module(f"{__name__}.{operator}")
    return {f"{operator}/{case.name}": case for case in module.cases()}
