"""The keys of a suite. `docs/suite.md` describes each."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    StrictInt,
    model_validator,
)

from inferpace.backends import BACKENDS, backend_name
from inferpace.backends.protocol import Option
from inferpace.cells import Device, Precision
from inferpace.errors import InputError, suggest
from inferpace.suite.shapes import parse_shapes
from inferpace.suite.thresholds import GENERAL, parse_thresholds


def _placed(check: Callable[[Any], object]) -> Callable[[Any], object]:
    """Reuse a check of the command line's, so that its message gains the place in the file."""

    def validate(value: object) -> object:
        try:
            return check(value)
        except InputError as error:
            raise ValueError(str(error)) from None

    return validate


def _checked(check: Callable[[str], str]) -> AfterValidator:
    return AfterValidator(_placed(check))


def _thresholds(value: object) -> dict[str, float]:
    table = value if isinstance(value, dict) else {GENERAL: value}
    return parse_thresholds(f"{part}={size}" for part, size in table.items())


def _shape_text(text: str) -> str:
    parse_shapes(text)
    return text


def _sha256(text: str) -> str:
    if len(text) != 64 or not set(text.lower()) <= set("0123456789abcdef"):
        raise InputError("give all 64 hexadecimal digits that `sha256sum FILE` prints")
    return text.lower()


def _model_name(text: str) -> str:
    if not text.strip() or text.startswith(".") or not text.isprintable():
        raise InputError("a model's name must be printable and must not start with a dot")
    return text


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _flatten(table: object, prefix: str = "") -> object:
    """TOML reads `session.x = 1` as nested tables; the runtimes want the dotted key."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        nested = _flatten(value, f"{prefix}{key}.")
        flat |= nested if isinstance(nested, dict) else {prefix + key: value}
    return flat


BackendName = Annotated[str, _checked(backend_name)]
DeviceName = Annotated[str, _checked(lambda text: str(Device.parse(text)))]
Count = Annotated[StrictInt, Field(gt=0)]
Bound = Annotated[FiniteFloat, Field(ge=0)]
Options = dict[BackendName, Annotated[dict[str, Option], BeforeValidator(_flatten)]]
Seconds = Annotated[FiniteFloat, Field(gt=0, le=1e6)]
Thresholds = Annotated[dict[str, float], BeforeValidator(_placed(_thresholds))]
_Listed = BeforeValidator(_as_list)
_Distinct = AfterValidator(lambda names: list(dict.fromkeys(names)))


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: object) -> object:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"there is no key '{key}'. {suggest(key, cls.model_fields)}")
        return table

    def _given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key) is not None]


class Source(_Table):
    """A file on disk, at a URL, or on Hugging Face."""

    path: str | None = None
    url: str | None = None
    huggingface: str | None = None
    revision: str | None = None
    file: str | None = None
    sha256: Annotated[str, _checked(_sha256)] | None = None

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
        if self.url and not self.url.startswith(("https://", "http://")):
            raise ValueError("url must start with https:// or http://; for a local file use path")
        return self


class Function(_Table):
    """A Python function, called with `args`, and with the paths of `files`, as keywords."""

    function: str
    args: dict[str, Any] = {}
    files: dict[str, Source] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"function": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _file_and_name(self) -> Self:
        file, _, name = self.function.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ValueError(f"write the function as 'FILE.py:NAME', not '{self.function}'")
        return self


class Input(_Table):
    """Where one input's values come from."""

    range: tuple[FiniteFloat, FiniteFloat] | None = None
    value: bool | int | float | list[Any] | None = None
    file: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self._given("range", "value", "file")) != 1:
            raise ValueError("give exactly one of range, value, file")
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("write range as [lowest, highest]")
        return self


class Feeding(_Table):
    """The keys that decide a model's inputs. A variant takes them from its original."""

    shape: Annotated[str, _checked(_shape_text)] | None = None
    data: Annotated[list[str], _Listed] = []
    generate: Function | None = None
    inputs: dict[str, Input] = {}
    samples: Count = 3
    seed: Annotated[StrictInt, Field(ge=0, lt=2**32)] = 0


class ToleranceRule(_Table):
    """Bounds that replace the defaults, for one precision or output or for all."""

    precision: Precision | None = None
    output: str | None = None
    max_abs: Bound | None = None
    cosine: Bound | None = None
    length: Bound | None = None
    disagreement: Bound | None = None


class Model(Source, Feeding):
    build: Function | None = None
    beside: dict[str, Source] = {}
    variant_of: str | None = None
    precision: Precision | None = None
    tolerance: Annotated[list[ToleranceRule], _Listed] = []
    threshold: Thresholds = {}
    budget: Seconds | None = None
    options: Options = {}

    def _origins(self) -> tuple[str, ...]:
        return (*super()._origins(), "build")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.variant_of and (own := self.model_fields_set & set(Feeding.model_fields)):
            raise ValueError(
                f"a variant runs on its original's inputs; move {', '.join(sorted(own))} "
                f"to [models.{self.variant_of}]"
            )
        if self.data and self.generate:
            raise ValueError("give either data or generate")
        if self.beside and not self._given("url", "huggingface"):
            raise ValueError("beside is for downloads; a local model finds its weights by itself")
        if self.build and self.sha256:
            raise ValueError("sha256 is for files; remove it from a built model")
        return self


class Suite(_Table):
    format: Literal[1] = 1
    backends: Annotated[list[BackendName], Field(min_length=1), _Listed, _Distinct] = list(BACKENDS)
    devices: Annotated[list[DeviceName], Field(min_length=1), _Listed, _Distinct] = ["CPU"]
    threads: Count | None = None
    requests: Count | None = None
    timeout: Seconds = 120
    threshold: Thresholds = {}
    budget: Seconds = 120
    results: str = "results"
    search: Annotated[list[str], _Listed] = []
    options: Options = {}
    models: dict[Annotated[str, _checked(_model_name)], Model] = {}

    @model_validator(mode="after")
    def _variants_have_originals(self) -> Self:
        originals = [name for name, model in self.models.items() if not model.variant_of]
        for name, model in self.models.items():
            if model.variant_of and model.variant_of not in originals:
                raise ValueError(
                    f"models.{name}.variant_of must name a model that is no variant, "
                    f"not '{model.variant_of}'. {suggest(model.variant_of, originals)}"
                )
        return self

    def original_of(self, name: str) -> str:
        return self.models[name].variant_of or name
