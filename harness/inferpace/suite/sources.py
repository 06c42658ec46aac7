"""The suite's ways of naming a file or a function."""

from typing import Annotated, Any, Self

from pydantic import model_validator

from inferpace.errors import InputError
from inferpace.suite.tables import Table, checked


def _sha256(text: str) -> str:
    if len(text) != 64 or not set(text.lower()) <= set("0123456789abcdef"):
        raise InputError("give all 64 hexadecimal digits that `sha256sum FILE` prints")
    return text.lower()


class Source(Table):
    """A file on disk, at a URL, or on Hugging Face."""

    path: str | None = None
    package: str | None = None
    """An installed Python package, from whose folder `path` counts."""
    url: str | None = None
    huggingface: str | None = None
    revision: str | None = None
    file: str | None = None
    sha256: Annotated[str, checked(_sha256)] | None = None

    @property
    def is_local(self) -> bool:
        """Whether it is a file that a commit should hold, unlike a download or a package's."""
        return bool(self.path and not self.package)

    def _origins(self) -> tuple[str, ...]:
        return ("path", "url", "huggingface")

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if len(self._given(*self._origins())) != 1:
            raise ValueError(f"give exactly one of {', '.join(self._origins())}")
        if len(self._given("huggingface", "revision", "file")) not in (0, 3):
            raise ValueError("huggingface, revision and file go together; give all three")
        if self._given("url", "huggingface") and not self.sha256:
            raise ValueError("a download must be pinned: add the file's sha256")
        if self.package and not self.path:
            raise ValueError("give the path within the package")
        if self.url and not self.url.startswith(("https://", "http://")):
            raise ValueError("url must start with https:// or http://; for a local file use path")
        return self


class ModelSource(Source):
    """A model file, with the weight files that must be downloaded beside it."""

    beside: dict[str, Source] = {}
    rename: dict[str, str] = {}
    """For its inputs and outputs, the names that the original or the pin has for them."""

    @model_validator(mode="after")
    def _beside_a_download(self) -> Self:
        if self.beside and not self._given("url", "huggingface"):
            raise ValueError("beside is for downloads; a local model finds its weights by itself")
        return self


class Function(Table):
    """A Python function, called with `args`, and with the paths of `files`, as keywords."""

    function: str
    args: dict[str, Any] = {}
    files: dict[str, Source] = {}

    @property
    def file(self) -> str:
        """The path of the function's Python file, as the suite writes it."""
        return self.function.rpartition(":")[0]

    @property
    def name(self) -> str:
        """The function's name in that file."""
        return self.function.rpartition(":")[2]

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"function": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _file_and_name(self) -> Self:
        if not self.file.endswith(".py") or not self.name.isidentifier():
            raise ValueError(f"write the function as 'FILE.py:NAME', not '{self.function}'")
        return self
