"""An interpreter for a list of requirements: ours if it fits, else one made by uv and kept.

Each runtime gets an environment of its own, so that an old release of one, with the NumPy that it
needs, never conflicts with a new release of another.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from packaging.version import Version
from uv import find_uv_bin

from inferpace.backends.registry import all_runtimes
from inferpace.errors import InputError
from inferpace.system.files import cache_folder
from inferpace.system.installed import is_installed
from inferpace.system.pip_settings import linked_wheels, uv_variables
from inferpace.system.requirements import RequirementLine
from inferpace.system.serialising import digest

_PILLOW = f"pillow=={metadata.version('pillow')}"
"""Our own release, so that preprocessing takes the same time on both sides of a comparison."""


@dataclass(frozen=True)
class Interpreter:
    """The Python that runs a worker. By default it is the one that runs inferpace."""

    path: str = sys.executable
    isolated: bool = False
    """Ignore PYTHONPATH, which could put another release before the one that was installed."""

    @property
    def command(self) -> list[str]:
        """The start of a command line that runs a script, without that script's folder in reach."""
        return [self.path, "-I" if self.isolated else "-P"]


def interpreter_for(lines: list[RequirementLine], announce: Callable[[str], object]) -> Interpreter:
    """An interpreter that meets the requirements: ours, or that of a cached environment."""
    if all(map(is_installed, lines)):
        return Interpreter()

    def build(folder: Path) -> None:
        announce(f"Installing {_named(lines)}")
        python = folder / "bin" / "python"
        uv = partial(_run, lines)
        uv("venv", "--no-project", "--python", sys.executable, folder)
        lock = _resolve(uv, lines, folder, ["--python", python])
        uv("pip", "sync", "--python", python, lock)

    ours = [sys.implementation.cache_tag, sysconfig.get_platform()]
    folder = _cached_folder(_key(lines, ours), "bin/python", build)
    return Interpreter(str(folder / "bin" / "python"), isolated=True)


def packages_folder(lines: Sequence[RequirementLine], platform: Sequence[str], macos: str) -> Path:
    """A folder with `lock.txt` and `packages/`, for the platform that these options of uv name."""
    variables = {"MACOSX_DEPLOYMENT_TARGET": macos} if macos else {}
    uv = partial(_run, lines, **variables)

    def build(folder: Path) -> None:
        folder.mkdir()
        target = ["--python", sys.executable, *platform]
        # Where a release is not pinned, uv keeps to these if they fit.
        ours = "\n".join(f"{dist.name}=={dist.version}" for dist in metadata.distributions())
        lock = _resolve(uv, lines, folder, target, preferred=ours)
        uv("pip", "sync", *target, "--target", folder / "packages", lock)

    return _cached_folder(_key(lines, [*platform, macos]), "packages", build)


def releases_between(
    package: str, low: Version, high: Version, options: list[RequirementLine]
) -> list[Version]:
    """The releases strictly between two that have a wheel for this Python and machine.

    uv cannot list them, but asking it for the lowest above the last keeps to the user's indexes.
    """
    found = [low]
    while found[-1] < high:
        done = _uv(
            *("pip", "compile", "-", "--python", sys.executable, "--resolution=lowest-direct"),
            *("--no-deps", "--only-binary=:all:", "--no-annotate", "--no-header"),
            stdin="\n".join([*(line.text for line in options), f"{package}>{found[-1]},<={high}"]),
            **uv_variables(options),
        )
        # Going on up to `high` itself tells an index that is out of reach from an empty range.
        if done.returncode:
            raise InputError(
                f"Cannot find {package}=={high} for this Python. Check the release and the "
                f"network.\n{done.stderr.strip()}"
            )
        found.append(Version(done.stdout.partition("==")[2].split()[0]))
    return found[1:-1]


def _uv(
    *arguments: str | Path, stdin: str = "", **variables: str
) -> subprocess.CompletedProcess[str]:
    # Away from the user's project, whose pyproject.toml could override what is asked for.
    return subprocess.run(
        [find_uv_bin(), "--color=never", *arguments],
        cwd=Path(sys.prefix).anchor,
        env=os.environ | {"UV_NO_WRAP": "1"} | variables,
        input=stdin,
        capture_output=True,
        text=True,
        check=False,
    )


def _key(lines: Sequence[RequirementLine], platform: Sequence[str]) -> str:
    identities = sorted(line.identity for line in lines)
    return digest(platform, _PILLOW, identities, uv_variables(lines), linked_wheels())


def _cached_folder(key: str, proof: str, build: Callable[[Path], None]) -> Path:
    """The folder that `build` makes, once. `proof` is a path in it that may go missing."""
    folder = cache_folder() / "environments" / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    ready = folder / "ready"
    with FileLock(folder.with_suffix(".lock")):
        if not (ready.exists() and (folder / proof).exists()):
            shutil.rmtree(folder, ignore_errors=True)
            try:
                build(folder)
                ready.touch()
            finally:
                if not ready.exists():
                    shutil.rmtree(folder, ignore_errors=True)
    return folder


def _resolve(
    uv: Callable[..., None],
    lines: Sequence[RequirementLine],
    folder: Path,
    target: Sequence[str | Path],
    preferred: str = "",
) -> Path:
    wanted, lock = folder / "wanted.txt", folder / "lock.txt"
    for numpy in ("numpy", "numpy<2"):
        texts = [*(line.text for line in lines), numpy, _PILLOW]
        wanted.write_text("\n".join(texts), encoding="utf-8")
        lock.write_text(preferred, encoding="utf-8")
        uv(
            *("pip", "compile", *target, _only_wheels(lines), "--no-annotate", "--no-header"),
            *(wanted, "-o", lock),
        )
        locked = filter(None, lock.read_text(encoding="utf-8").splitlines())
        pins = [RequirementLine.parse(text, folder) for text in locked]
        if not any(map(_needs_numpy1, pins)):
            break
    # Resolving drops the options and the hashes, and installing needs both.
    options = [line.text for line in lines if not line.requirement]
    hashes = {line.package: line.hash_options for line in lines if line.hashes}
    hashed = [pin.text + hashes.get(pin.package, "") for pin in pins]
    lock.write_text("\n".join([*options, *hashed]), encoding="utf-8")
    return lock


def _only_wheels(lines: Sequence[RequirementLine]) -> str:
    """NVIDIA publishes TensorRT as source packages, which build nothing but fetch its wheels."""
    names = [line.package for line in lines if line.package]
    others = [name for name in names if not name.startswith("tensorrt")]
    return f"--only-binary={':all:' if others == names else ','.join([*others, 'numpy', 'pillow'])}"


def _run(lines: Sequence[RequirementLine], *arguments: str | Path, **variables: str) -> None:
    if (done := _uv(*arguments, **uv_variables(lines), **variables)).returncode:
        raise InputError(
            f"Cannot install {_named(lines)}. Choose releases that exist for that Python and "
            f"agree.\n{done.stderr.strip()}"
        )


def _needs_numpy1(pin: RequirementLine) -> bool:
    version = pin.text.partition("==")[2]
    if not (pin.runtime and version):
        return False
    return Version(version) < Version(all_runtimes()[pin.runtime].numpy2_since)


def _named(lines: Sequence[RequirementLine]) -> str:
    """The lines of runtimes and plug-ins, for a message. uv names any other package at fault."""
    return ", ".join(dict.fromkeys(line.text for line in lines if line.about))
