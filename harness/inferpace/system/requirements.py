"""Reading `runtimes.txt`, and sorting its lines by the backend that they are for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from inferpace.backends import RUNTIMES
from inferpace.errors import InputError
from inferpace.system.files import read_text, require_content

_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(.+)")
_LINKS = re.compile(r"(?:-f|--find-links)[\s=]*(.+)")
_COMMENT = re.compile(r"(^|\s)#.*")

Locate = Callable[[Path], Path]
"""Gives the file or folder to read for a path."""


@dataclass(frozen=True)
class RequirementLine:
    """A requirement, or one of pip's options."""

    text: str
    requirement: Requirement | None = None

    @classmethod
    def parse(cls, text: str, folder: Path, locate: Locate = Path) -> Self:
        """A path counts from `folder`."""
        if (links := _LINKS.fullmatch(text)) and "://" not in links[1]:
            return cls(f"--find-links {locate(folder / links[1]).resolve().as_uri()}")
        if text.startswith(("-c", "--constraint", "-e", "--editable")):
            raise InputError(f"'{text}' is not supported. Name the releases or wheels themselves.")
        if text.startswith("-"):
            return cls(text)
        try:
            if text.endswith(".whl") and " @ " not in text:
                url = text if "://" in text else locate(folder / text).resolve().as_uri()
                text = f"{parse_wheel_filename(unquote(url.rpartition('/')[2]))[0]} @ {url}"
            line = cls(text, Requirement(text.partition(" --hash")[0]))
        except (InvalidRequirement, InvalidWheelFilename):
            raise InputError(
                f"'{text}' is no requirement. Write it as in onnxruntime==1.22.0, or name a wheel."
            ) from None
        if line.wheel:
            require_content(line.wheel)
        return line

    @property
    def package(self) -> str | None:
        return canonicalize_name(self.requirement.name) if self.requirement else None

    @property
    def backend(self) -> str | None:
        """The backend whose runtime this is."""
        return backend_of(self.package or "")

    @property
    def about(self) -> str | None:
        """The backend whose runtime this is, or plugs into."""
        return self.backend or host_of(self.package or "")

    @property
    def wheel(self) -> Path | None:
        """The local file that it installs."""
        url = urlsplit((self.requirement and self.requirement.url) or "")
        return Path(unquote(url.path)) if url.scheme == "file" else None


def backend_of(package: str) -> str | None:
    return next((n for n, b in RUNTIMES.items() if re.fullmatch(b.distributions, package)), None)


def host_of(package: str) -> str | None:
    """The backend that this is a plug-in for."""
    hosts = (n for n, b in RUNTIMES.items() if b.plugins and re.fullmatch(b.plugins, package))
    return next(hosts, None)


def read_requirements(
    path: Path, locate: Locate = Path, including: tuple[Path, ...] = ()
) -> list[RequirementLine]:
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


def lines_for(backend: str, lines: Sequence[RequirementLine]) -> list[RequirementLine]:
    """The lines of its runtime and plug-ins, and the common ones. Empty without its runtime."""
    if not any(line.backend == backend for line in lines):
        return []
    return [line for line in lines if line.about in (backend, None)]
