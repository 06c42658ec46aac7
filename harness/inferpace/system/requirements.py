"""Reading `runtimes.txt`, and sorting its lines by the runtime that they are for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from inferpace.backends.registry import all_runtimes
from inferpace.errors import InputError
from inferpace.system.files import read_text, require_content, sha256

_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(.+)")
_LINKS = re.compile(r"(?:-f|--find-links)[\s=]*(.+)")
_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s+--hash[\s=]+(\S+)")

Locate = Callable[[Path], Path]
"""Gives the file or folder to read for a path."""


@dataclass(frozen=True)
class RequirementLine:
    """A requirement, or one of pip's options."""

    text: str
    requirement: Requirement | None = None
    wheels: Path | None = None
    """The local folder of `--find-links`."""
    hashes: tuple[str, ...] = ()
    """The values of `--hash`, of which the wheel must have one."""

    @classmethod
    def parse(cls, text: str, folder: Path, locate: Locate = Path) -> Self:
        """The line that a text means. A path in it is relative to `folder`."""
        if (links := _LINKS.fullmatch(text)) and "://" not in links[1]:
            wheels = locate(folder / links[1]).resolve()
            return cls(f"--find-links {wheels.as_uri()}", wheels=wheels)
        if text.startswith(("-c", "--constraint", "-e", "--editable")):
            raise InputError(f"'{text}' is not supported. Name the releases or wheels themselves.")
        if text.startswith("-"):
            return cls(text)
        hashes, text = tuple(_HASH.findall(text)), _HASH.sub("", text)
        try:
            if text.endswith(".whl") and " @ " not in text:
                url = text if "://" in text else locate(folder / text).resolve().as_uri()
                text = f"{parse_wheel_filename(unquote(url.rpartition('/')[2]))[0]} @ {url}"
            line = cls(text, Requirement(text), hashes=hashes)
        except (InvalidRequirement, InvalidWheelFilename):
            raise InputError(
                f"'{text}' is no requirement. Write it as in onnxruntime==1.22.0, or name a wheel."
            ) from None
        if line.wheel:
            require_content(line.wheel)
        return line

    @property
    def package(self) -> str | None:
        """The normalised name of the distribution that it installs, if any."""
        return canonicalize_name(self.requirement.name) if self.requirement else None

    @property
    def runtime(self) -> str | None:
        """The name of the runtime that this line installs, if it installs one."""
        return runtime_in(self.package or "")

    @property
    def about(self) -> str | None:
        """The name of the runtime that this line installs, or adds devices to."""
        return self.runtime or host_of(self.package or "")

    @cached_property
    def identity(self) -> str:
        """Its text or, for local wheels, their hash wherever they lie."""
        if self.wheels:
            return f"--find-links {sha256(*sorted(self.wheels.glob('*.whl')))}"
        what = f"{self.package} {sha256(self.wheel)}" if self.wheel else self.text
        return what + self.hash_options

    @property
    def hash_options(self) -> str:
        """Its hashes, as they follow a requirement."""
        return "".join(f" --hash={one}" for one in self.hashes)

    @property
    def wheel(self) -> Path | None:
        """The local file that it installs."""
        url = urlsplit((self.requirement and self.requirement.url) or "")
        return Path(unquote(url.path)) if url.scheme == "file" else None


def runtime_in(package: str) -> str | None:
    """The name of the runtime that a distribution holds, if any."""
    runtimes = all_runtimes().values()
    return next((one.name for one in runtimes if re.fullmatch(one.distributions, package)), None)


def host_of(package: str) -> str | None:
    """The name of the runtime that a distribution adds devices to, if any."""
    hosts = (one for one in all_runtimes().values() if one.plugins)
    return next((one.name for one in hosts if re.fullmatch(str(one.plugins), package)), None)


def read_requirements(
    path: Path, locate: Locate = Path, including: tuple[Path, ...] = ()
) -> list[RequirementLine]:
    """The lines of a requirements file and those that it includes, as far as they apply here."""
    require_content(path)
    if path.resolve() in including:
        raise InputError(f"{path} includes itself. Remove that -r line.")
    lines = []
    for raw in read_text(path).replace("\\\n", " ").splitlines():
        text = _COMMENT.sub("", raw).strip()
        if included := _INCLUDE.fullmatch(text):
            other = locate(path.parent / included[1])
            lines += read_requirements(other, locate, (*including, path.resolve()))
        elif text:
            try:
                lines.append(RequirementLine.parse(text, path.parent, locate))
            except InputError as error:
                raise InputError(f"In {path}: {error}") from None
    return [
        line
        for line in lines
        if not (line.requirement and line.requirement.marker) or line.requirement.marker.evaluate()
    ]


def lines_for(runtime: str, lines: Sequence[RequirementLine]) -> list[RequirementLine]:
    """The lines of a runtime and its plug-ins, and the common ones. Empty if none installs it."""
    builds = {line.package for line in lines if line.runtime == runtime}
    if not builds:
        return []
    # The plain build would overwrite the files of one such as onnxruntime-gpu, which can do more.
    spared = {runtime} if len(builds) > 1 else set()
    return [line for line in lines if line.about in (runtime, None) and line.package not in spared]
