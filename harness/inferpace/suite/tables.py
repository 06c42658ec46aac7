"""What all of a suite's tables have in common."""

from collections.abc import Callable
from typing import Annotated, Any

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

from inferpace.backends.registry import backend_name
from inferpace.cells import Device
from inferpace.errors import InputError, suggest


def placed(check: Callable[[Any], object]) -> Callable[[Any], object]:
    """A command-line check as a validator, so that its message gains the place in the file."""

    def validate(value: object) -> object:
        try:
            return check(value)
        except InputError as error:
            raise ValueError(str(error)) from None

    return validate


def checked(check: Callable[[str], str]) -> AfterValidator:
    """An annotation that runs a command-line check on a key's text."""
    return AfterValidator(placed(check))


BackendName = Annotated[str, checked(backend_name)]
DeviceName = Annotated[str, checked(lambda text: str(Device.parse(text)))]
Count = Annotated[StrictInt, Field(gt=0)]
Bound = Annotated[FiniteFloat, Field(ge=0)]
Listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Lowered = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
FromPath = BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value)


class Table(BaseModel):
    """The base of every table in a suite: frozen, and refusing unknown keys with a suggestion."""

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
