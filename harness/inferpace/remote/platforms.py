"""The packages for another machine's Python and architecture, gathered here."""

import hashlib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from inferpace.plugins import BACKENDS_GROUP, FORMATS_GROUP, package_location
from inferpace.remote.jobs import Tree, files_under
from inferpace.system.environments import packages_folder
from inferpace.system.requirements import RequirementLine

_SENT_AS_SOURCE = ("inferpace", "asv")
"""asv has no wheel for Linux on ARM, and a host does not need its one compiled module."""
_NEEDED_HERE_ONLY = {"huggingface-hub", "jinja2", "plotly", "pooch"}
_METADATA_FILES = ("METADATA", "entry_points.txt")
_GLIBCS_OF_UV = [17, 28, *range(31, 41)]


class Platform(Struct, frozen=True):
    """A host's Python release, system and architecture, as its agent reports them."""

    python: Annotated[str, Meta(pattern=r"^3\.\d\d\Z")]
    system: Literal["linux", "darwin"]
    arch: Annotated[str, Meta(pattern=r"^\w{1,16}\Z")]
    glibc: Annotated[str, Meta(pattern=r"^(2\.\d{1,3})?\Z")]
    macos: Annotated[str, Meta(pattern=r"^(\d\d\.0)?\Z")] = ""

    @property
    def options(self) -> list[str]:
        """The options that make uv choose wheels for this platform."""
        arch = self.arch.replace("arm64", "aarch64")
        if self.system == "darwin":
            target = "apple-darwin"
        elif self.glibc:
            minor = max((n for n in _GLIBCS_OF_UV if n <= int(self.glibc[2:])), default=17)
            target = f"manylinux_2_{minor}"
        else:
            target = "unknown-linux-musl"
        return [f"--python-version={self.python}", f"--python-platform={arch}-{target}"]


def harness_requirements(plugins: Sequence[metadata.Distribution]) -> list[RequirementLine]:
    """What inferpace and these plug-ins need on a host, beside what is sent as source."""
    senders = [*map(metadata.distribution, _SENT_AS_SOURCE), *plugins]
    texts = (text for sender in senders for text in sender.requires or ())
    lines = [RequirementLine.parse(text, Path()) for text in texts if "extra ==" not in text]
    return [line for line in lines if line.package not in (*_SENT_AS_SOURCE, *_NEEDED_HERE_ONLY)]


def harness_tree(plugins: Sequence[metadata.Distribution]) -> Tree:
    """The source of this very inferpace and these plug-ins, however they were installed."""
    files: dict[str, Path] = {}
    for package in _SENT_AS_SOURCE:
        own = _files_of(package).items()
        files |= {name: path for name, path in own if name.endswith(".py")}
    for plugin in plugins:
        for point in plugin.entry_points:
            if point.group in (BACKENDS_GROUP, FORMATS_GROUP):
                files |= _files_of(point.module)
    for sender in [*map(metadata.distribution, _SENT_AS_SOURCE), *plugins]:
        described = (file for file in sender.files or () if file.name in _METADATA_FILES)
        files |= {file.as_posix(): Path(file.locate()) for file in described}
    return Tree.of(files)


def _files_of(module: str) -> dict[str, Path]:
    location = package_location(module)
    if location.is_file():
        return {location.name: location}
    return {f"{location.name}/{name}": path for name, path in files_under(location).items()}


def packages_for(lines: Sequence[RequirementLine], platform: Platform) -> Tree:
    """The packages that meet the requirements on a platform, installed here to be sent."""
    folder = packages_folder(lines, platform.options, platform.macos)
    key = hashlib.sha256((folder.name + (folder / "lock.txt").read_text()).encode()).hexdigest()
    return Tree(key[:32], files_under(folder / "packages"))
