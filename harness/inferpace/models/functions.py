"""Calling the Python functions that a suite names."""

import importlib
import runpy
import site
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from inferpace.errors import CellFailure, InputError, suggest, unavailable
from inferpace.models.sources import fetch
from inferpace.suite.project import Project
from inferpace.suite.sources import Function
from inferpace.system.files import require_content, sha256

_HARNESS = Path(__file__).parents[1]


@dataclass(frozen=True)
class Script:
    """A suite's function with all its files located, so that another process can call it too."""

    spec: Function
    path: Path
    files: dict[str, Path]
    root: Path
    copy: Path | None = None
    """The folder of the commit's copy, if it is a commit's function."""
    working_tree: Path | None = None
    """The working tree that the copy stands in for."""

    @classmethod
    def of(cls, project: Project, spec: Function) -> Self:
        """Locate the function's file, and fetch the files that it is given."""
        require_content(path := project.resolve(spec.file))
        files = {key: fetch(project, source) for key, source in spec.files.items()}
        if checkout := project.checkout:
            return cls(spec, path, files, project.root, checkout.folder, checkout.working_tree)
        return cls(spec, path, files, project.root)

    def sha256(self) -> str:
        """The hash of the function's file and of the files that it is given."""
        return sha256(self.path, *self.files.values())

    @contextmanager
    def loaded(self) -> Iterator[Callable[..., Any]]:
        """The function with its keywords. The block runs in the suite's folder, and what the
        function raises in it becomes an InputError."""
        name = self.spec.name
        try:
            with _importing_from(self), chdir(self.root), redirect_stdout(sys.stderr):
                defined = runpy.run_path(str(self.path))
                if not callable(defined.get(name)):
                    names = [key for key in defined if callable(defined[key]) and key[0] != "_"]
                    fix = suggest(name, names)
                    raise InputError(f"{self.path} has no function '{name}'. {fix}")
                yield partial(defined[name], **self.spec.args, **self.files)
        except (InputError, CellFailure):
            raise
        except ModuleNotFoundError as error:
            raise unavailable(
                f"{self.spec.function} needs the module '{error.name}'; install it beside inferpace"
            ) from None
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it is the user's code
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            where = f" in line {lines[-1]}" if lines else ""
            raise InputError(
                f"{self.spec.function} failed{where} with {type(error).__name__}: "
                f"{error}. Fix the function or its args."
            ) from None


@contextmanager
def _importing_from(script: Script) -> Iterator[None]:
    """Let a script import the project's modules, and forget them: another commit has its own."""
    folder, root = script.path.parent, script.root
    importlib.invalidate_caches()  # A commit's copy may have grown since the last import.
    search_path, wrote_bytecode, known = sys.path, sys.dont_write_bytecode, set(sys.modules)
    sys.path, sys.dont_write_bytecode = [str(folder), str(root), *search_path], True
    try:
        yield
        if script.working_tree and (strays := _modules_in(script.working_tree) - known):
            raise InputError(
                f"The module '{min(strays)}' came from the working tree, not from the commit. "
                "In the function's file, put its folder on sys.path relative to __file__."
            )
    finally:
        sys.path, sys.dont_write_bytecode = search_path, wrote_bytecode
        homes = [home for home in (folder, root, script.copy, script.working_tree) if home]
        for name in _modules_in(*homes) - known:
            del sys.modules[name]


def _modules_in(*folders: Path) -> set[str]:
    """The modules imported from these folders, apart from installed packages and the harness."""
    installed = [sys.prefix, sys.base_prefix, site.getusersitepackages(), str(_HARNESS)]

    def is_there(module: object) -> bool:
        attributes = getattr(module, "__dict__", {})
        place = Path(attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), ""))
        inside = any(place.is_relative_to(folder) for folder in folders)
        return inside and not any(place.is_relative_to(folder) for folder in installed)

    return {name for name, module in list(sys.modules.items()) if is_there(module)}
