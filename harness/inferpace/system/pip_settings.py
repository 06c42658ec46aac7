"""Making uv choose the releases that pip would. It reads neither pip's variables nor `--pre`."""

import os
from collections.abc import Sequence
from pathlib import Path

from inferpace.system.requirements import RequirementLine


def uv_variables(lines: Sequence[RequirementLine]) -> dict[str, str]:
    """The variables under which uv installs these lines. Those that the user has set stay.

    An index's address may hold a password, so what comes from a variable is written to no file.
    """
    options = [line.text for line in lines if not line.requirement]
    names_index = any(text.startswith(("-i", "--index-url")) for text in options)
    allows_nightlies = "--pre" in options or _pip("PRE").lower() in ("1", "true", "yes", "on")
    links = [*(one for one in _pip("FIND_LINKS").split() if "://" in one), *map(str, _folders())]
    variables = {
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "UV_PRERELEASE": "allow" if allows_nightlies else "",
        "UV_INDEX_URL": "" if names_index else _pip("INDEX_URL"),
        "UV_EXTRA_INDEX_URL": _pip("EXTRA_INDEX_URL"),
        "UV_FIND_LINKS": ",".join(links),
    }
    return {name: os.environ.get(name, value) for name, value in variables.items() if value}


def linked_wheels() -> list[tuple[str, int]]:
    """The name and time of each wheel in PIP_FIND_LINKS. They may be too many to hash."""
    wheels = (wheel for folder in _folders() for wheel in sorted(folder.glob("*.whl")))
    return [(wheel.name, wheel.stat().st_mtime_ns) for wheel in wheels]


def _folders() -> list[Path]:
    """The folders in PIP_FIND_LINKS that exist: pip passes over others, but uv would give up."""
    return [path.absolute() for path in map(Path, _pip("FIND_LINKS").split()) if path.is_dir()]


def _pip(name: str) -> str:
    return os.environ.get(f"PIP_{name}", "")
