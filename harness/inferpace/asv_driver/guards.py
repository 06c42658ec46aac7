"""Guards against ways of calling asv that give a wrong verdict or lose results."""

import math
import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from asv import commands, util
from asv.commands.compare import Compare
from asv.config import Config
from asv.machine import Machine

from inferpace.errors import InputError
from inferpace.results.asv_writer import asv_results_folder
from inferpace.results.identity import NAME_VARIABLE, Identity
from inferpace.system import machine
from inferpace.system.hardware import Hardware


def invocation() -> Namespace:
    """The arguments of asv's own command line, of which an environment is told nothing."""
    arguments: Namespace = commands.make_argparser()[0].parse_args()
    return arguments


def expand_the_results_folder() -> None:
    """Expand `~` and `$VARIABLES` in `results_dir`, or asv would file its results apart."""

    def read(conf: Any) -> str:
        try:
            return str(asv_results_folder(Path.cwd(), vars(conf)["results_dir"]))
        except InputError as error:
            raise util.UserError(str(error)) from None

    # A property, since the configuration was loaded before the plug-in and is not handed to it.
    Config.results_dir = property(read, lambda conf, text: vars(conf).update(results_dir=text))


def file_results_by_hardware(arguments: Namespace, tell: Callable[[Identity], object]) -> None:
    """Keep other hardware out of a machine's results. asv takes its sole entry for any host."""
    if "yes" in arguments:  # This is `asv machine`, which files nothing.
        return
    load = Machine.load

    def identified(machine_name: str | None = None, **options: Any) -> Any:
        if not machine_name and (name := os.environ.get(NAME_VARIABLE)):
            described = machine.describe(name)
        else:
            described = vars(load(machine_name=machine_name, **options))
        # By now asv has moved to the folder of its configuration.
        results = Path(Config.load(arguments.config and Path(arguments.config).name).results_dir)
        try:
            identity = Identity(described, Hardware.here()).within(results)
        except InputError as error:
            raise util.UserError(str(error)) from None
        identity.claim(results)
        tell(identity)
        found = Machine()
        vars(found).update(identity.described)
        return found

    Machine.load = identified


def judge_only_selected_cells(arguments: Namespace) -> None:
    """Keep `continuous -b` from also judging the cells that an earlier run left on disk."""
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
