"""The suite's keys that decide a model's inputs."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, StrictInt, model_validator

from inferpace.suite.shapes import parse_shapes
from inferpace.suite.sources import Function, Source
from inferpace.suite.tables import Count, FromPath, Listed, Table, checked


def _shape_text(text: str) -> str:
    parse_shapes(text)
    return text


def _word(value: object) -> object:
    return value.lower().replace("gray", "grey") if isinstance(value, str) else value


def _several(regions: object) -> object:
    one = isinstance(regions, list) and regions and not isinstance(regions[0], list)
    return [regions] if one else regions


MOST_TOKENS = 2**20
_MOST_SAMPLES = 10**6
_Word = BeforeValidator(_word)
_Offset = Annotated[StrictInt, Field(ge=0)]
_Positive = Annotated[FiniteFloat, Field(gt=0)]
_Edge = Annotated[Count, Field(le=2**14)]
_Even = Annotated[Count, Field(multiple_of=2)]
Files = Annotated[list[Annotated[Source, FromPath]], Listed]


class Preprocess(Table):
    """How images become an input. None: decided by the input's shape and type."""

    fit: Annotated[Literal["resize", "crop", "letterbox", "none"], _Word] = "resize"
    crop: Annotated[_Positive, Field(le=1)] = 1
    resize: _Edge | tuple[_Edge, _Edge] | None = None
    fill: Annotated[_Offset, Field(le=255)] = 128
    filter: Annotated[Literal["nearest", "bilinear", "bicubic"], _Word] = "bilinear"
    colour: Annotated[Literal["rgb", "bgr", "grey"] | None, _Word] = None
    scale: _Positive | None = None
    mean: Annotated[list[FiniteFloat], Listed] = [0]
    std: Annotated[list[_Positive], Listed] = [1]
    layout: Annotated[Literal["nchw", "nhwc"] | None, _Word] = None
    regions: Annotated[list[tuple[_Offset, _Offset, Count, Count]], BeforeValidator(_several)] = []
    frame: tuple[_Even, _Even] | None = None

    @model_validator(mode="after")
    def _keys_suit_the_fit(self) -> Self:
        for key, fit in (("crop", "crop"), ("resize", "crop"), ("fill", "letterbox")):
            if key in self.model_fields_set and self.fit != fit:
                raise ValueError(f'{key} needs fit = "{fit}"')
        if self.resize and self.crop != 1:
            raise ValueError("give either crop or resize")
        return self


class Input(Table):
    """Where one input's values come from."""

    range: tuple[FiniteFloat, FiniteFloat] | None = None
    value: bool | int | float | list[Any] | None = None
    file: Files | None = None
    preprocess: Preprocess | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self._given("range", "value", "file")) > 1:
            raise ValueError("give only one of range, value, file")
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("write range as [lowest, highest]")
        return self


class InputSpec(Table):
    """The keys that decide a model's samples. A variant takes them from its original."""

    shape: Annotated[str, checked(_shape_text)] | None = None
    batch: Count | None = None
    data: Files = []
    labels: Annotated[Source, FromPath] | None = None
    generate: Function | None = None
    inputs: dict[str, Input] = {}
    preprocess: Preprocess | None = None
    prompts: Annotated[Source, FromPath] | None = None
    prompt_tokens: Annotated[Count, Field(le=MOST_TOKENS)] | None = None
    new_tokens: Annotated[Count, Field(ge=2, le=MOST_TOKENS)] | None = None
    samples: Annotated[Count, Field(le=_MOST_SAMPLES)] = 3
    seed: Annotated[StrictInt, Field(ge=0, lt=2**32)] = 0
