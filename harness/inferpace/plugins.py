"""Finding the backends and model formats that other packages add through entry points."""

import importlib.util
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferpace.errors import InputError

if TYPE_CHECKING:
    from importlib.metadata import Distribution, EntryPoint

BACKENDS_GROUP = "inferpace.backends"
FORMATS_GROUP = "inferpace.formats"


@cache
def entry_points(group: str) -> list["EntryPoint"]:
    """The installed entry points of a group, in the order of their names."""
    from importlib import metadata  # Here, since no worker needs it.

    return sorted(metadata.entry_points(group=group), key=lambda point: point.name)


def with_plugins(built_in: list[Any], group: str, kind: type) -> dict[str, Any]:
    """The built-in instances of `kind` and those of the group's entry points, by name."""
    found = {item.name: item for item in built_in}
    for point in entry_points(group):
        try:
            item = point.load()
        except Exception as error:  # noqa: BLE001 - it is another package's code
            raise _broken(point, f"{type(error).__name__}: {error}") from None
        if not isinstance(item, kind) or getattr(item, "name", None) != point.name:
            raise _broken(point, f"{point.value} is no {kind.__name__} of that name")
        if point.name in found:
            raise _broken(point, "that name is taken")
        found[point.name] = item
    return found


def plugins_for(backends: Collection[str], formats: Collection[str]) -> list["Distribution"]:
    """The installed packages that bring any of these backends or formats."""
    points = [point for point in entry_points(BACKENDS_GROUP) if point.name in backends]
    points += [point for point in entry_points(FORMATS_GROUP) if point.name in formats]
    return list({point.dist.name: point.dist for point in points if point.dist}.values())


def package_location(module: str) -> Path:
    """The folder or the single file of the top-level package that holds a module."""
    spec = importlib.util.find_spec(module.partition(".")[0])
    assert spec, f"{module} is not installed"
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))


def _broken(point: "EntryPoint", cause: str) -> InputError:
    package = point.dist.name if point.dist else point.module
    return InputError(
        f"The plug-in '{point.name}' in {point.group} cannot be loaded: {cause}. "
        f"Upgrade or uninstall the package {package}."
    )
