"""Calling the Python functions that a suite names."""

import runpy
import site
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
        with (
            _importing_from(project, script.parent),
            chdir(project.root),
            redirect_stdout(sys.stderr),
        ):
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
def _importing_from(project: Project, folder: Path) -> Iterator[None]:
    """Let a script import the project's modules, and forget them: another commit has its own."""
    search_path, wrote_bytecode, known = sys.path, sys.dont_write_bytecode, set(sys.modules)
    sys.path, sys.dont_write_bytecode = [str(folder), str(project.root), *search_path], True
    snapshot = project.snapshot
    try:
        yield
        if snapshot and (strays := _modules_in(snapshot.working_tree)):
            raise InputError(
                f"The module '{min(strays)}' came from the working tree, not from the commit. "
                "In the function's file, put its folder on sys.path relative to __file__."
            )
    finally:
        sys.path, sys.dont_write_bytecode = search_path, wrote_bytecode
        homes = [
            folder,
            project.root,
            *([snapshot.folder, snapshot.working_tree] if snapshot else []),
        ]
        for name in _modules_in(*homes) - known:
            del sys.modules[name]


def _modules_in(*folders: Path) -> set[str]:
    """Installed packages and the harness do not count, though they may live there too."""

    def is_there(module: object) -> bool:
        attributes = getattr(module, "__dict__", {})
        place = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), "")
        inside = any(Path(place).is_relative_to(folder) for folder in folders)
        installed = (
            sys.prefix,
            sys.base_prefix,
            site.getusersitepackages(),
            Path(__file__).parents[1],
        )
        return inside and not any(map(Path(place).is_relative_to, installed))

    return {name for name, module in list(sys.modules.items()) if is_there(module)}
