"""Calling the Python functions that a suite names."""

import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

from inferpace.errors import InputError, suggest, unavailable
from inferpace.files import require_content
from inferpace.models.sources import fetch
from inferpace.suite.project import Project
from inferpace.suite.schema import Function

T = TypeVar("T")


def script_of(project: Project, spec: Function) -> Path:
    return project.resolve(spec.function.rpartition(":")[0])


def call(project: Project, spec: Function, collect: Callable[[Any], T]) -> T:
    """Call the function in the suite's folder. `collect` runs there too, to drain a generator."""
    script, name = script_of(project, spec), spec.function.rpartition(":")[2]
    require_content(script)
    files = {key: fetch(project, source) for key, source in spec.files.items()}
    try:
        with _importing_from(script.parent), chdir(project.root), redirect_stdout(sys.stderr):
            defined = runpy.run_path(str(script))
            if not callable(defined.get(name)):
                functions = [k for k, v in defined.items() if callable(v) and k[0] != "_"]
                raise InputError(f"{script} has no function '{name}'. {suggest(name, functions)}")
            return collect(defined[name](**spec.args, **files))
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise unavailable(
            f"{spec.function} needs the module '{error.name}'; install it beside inferpace"
        ) from None
    except (Exception, SystemExit) as error:  # noqa: BLE001 - it is the user's code
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" in line {frame.lineno}" for frame in frames if frame.filename == str(script)]
        raise InputError(
            f"{spec.function} failed{''.join(lines[-1:])} with {type(error).__name__}: {error}. "
            "Mend the function or its args."
        ) from None


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let a script import its neighbours, and forget them: another commit has its own."""
    known, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote_bytecode
        for name in set(sys.modules) - known:
            top = name.partition(".")[0]
            if top not in known and ((folder / top).is_dir() or (folder / f"{top}.py").is_file()):
                del sys.modules[name]
