"""What is measured: one model on one backend and one device."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from inferpace.errors import InputError


class Precision(StrEnum):
    """Number formats, finest first."""

    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    INT8 = "int8"

    @classmethod
    def coarsest(cls, *precisions: "Precision") -> "Precision":
        """The least precise of these formats, or FP32 if none is given."""
        return max(precisions, key=list(cls).index, default=cls.F32)


_HARDWARE = r"([a-z]+(?:_[a-z]+)?)(?:\.(\d+)(?:\.(\d+))?)?"
_DEVICE = re.compile(rf"{_HARDWARE}(?::([\w., ]+))?(?:-(fp?32|fp?16|bf16|auto))?", re.IGNORECASE)
_MIXED_CASE = ("OpenCL", "WebGPU", "TensorRT", "CoreML", "OpenVINO")
_SPELLINGS = {name.upper(): name for name in (*_MIXED_CASE, "OpenVINO_GPU", "OpenVINO_NPU")}
_SPELLINGS["OPENVINO_CPU"] = "OpenVINO"
_ON_THE_CPU = ("CPU", "OpenVINO")
"""The second is ONNX Runtime's provider of that name."""
_MOST_THREADS = 10**6
_VIRTUAL = ("AUTO", "HETERO")

Threads = int | Literal["auto", "performance"]
"""A count, the runtime's own choice, or one on each performance core of a hybrid CPU."""


def parse_threads(typed: object, option: str = "--threads") -> Threads:
    """The threads that a number or a word means. Raises InputError for anything else."""
    text = str(typed).strip().lower()
    if text.isdecimal() and 0 < int(text) <= _MOST_THREADS:
        return int(text)
    if text in ("auto", "performance"):
        return "auto" if text == "auto" else "performance"
    raise InputError(f"Write {option} as a number above 0, auto or performance, not '{typed}'.")


@dataclass(frozen=True)
class Device:
    """The hardware and precision that a cell runs on, such as GPU.1-f16."""

    kind: str
    index: int | None = None
    precision: Precision | None = Precision.F32
    """None leaves the choice to the runtime."""
    tile: int | None = None
    """One part of a card that has several, as in GPU.0.1."""
    members: tuple[str, ...] = ()
    """The hardware that a virtual device may use, as in AUTO:GPU,CPU."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """The device that a name means, in any letter case. Raises InputError for a bad name."""
        match = _DEVICE.fullmatch(text.strip())
        if not match or (match[4] and match[1].upper() not in _VIRTUAL):
            raise InputError(
                f"'{text}' is not a device. Write a name such as CPU or GPU.1, followed by "
                "-f16, -bf16 or -auto if it should not compute in FP32."
            )
        kind = _SPELLINGS.get(match[1].upper(), match[1].upper())
        index, tile = (None if digits is None else int(digits) for digits in match.group(2, 3))
        members = tuple(cls.parse(one).hardware for one in match[4].split(",")) if match[4] else ()
        suffix = (match[5] or "f32").lower()
        precision = None if suffix == "auto" else Precision(suffix.replace("fp", "f"))
        is_first_cpu = kind in _ON_THE_CPU and (index, tile) == (0, None)
        return cls(kind, None if is_first_cpu else index, precision, tile, members)

    @property
    def hardware(self) -> str:
        """Its name without the precision, such as GPU.1."""
        name = ".".join(
            str(part) for part in (self.kind, self.index, self.tile) if part is not None
        )
        return f"{name}:{','.join(self.members)}" if self.members else name

    @property
    def is_virtual(self) -> bool:
        """Whether it leaves it to OpenVINO to choose the hardware, or to share the model out."""
        return self.kind in _VIRTUAL

    @property
    def is_cpu(self) -> bool:
        """Whether it computes on this machine's CPU."""
        return self.hardware in _ON_THE_CPU

    def is_same_hardware(self, other: "Device") -> bool:
        """Whether the two differ in precision at most. GPU and GPU.0 are the same."""
        return (self.kind, self.index or 0, self.tile) == (other.kind, other.index or 0, other.tile)

    def __str__(self) -> str:
        if self.precision is Precision.F32:
            return self.hardware
        return f"{self.hardware}-{self.precision or 'auto'}"


@dataclass(frozen=True)
class Cell:
    """The unit of measurement: one model on one backend and one device, each by name."""

    model: str
    backend: str
    device: str

    def __str__(self) -> str:
        return f"{self.model} / {self.backend} / {self.device}"


@dataclass(frozen=True)
class Setting:
    """The threads, requests and batch at which a cell runs instead of the suite's."""

    threads: Threads
    requests: int = 1
    batch: int = 1
    """How many of the model's own inputs go into one request."""

    def __str__(self) -> str:
        special = {1: "1 thread", "performance": "performance cores"}
        threads = special.get(self.threads, f"{self.threads} threads")
        batch = f", batch {self.batch}" if self.batch > 1 else ""
        in_flight = f", {self.requests} in flight" if self.requests > 1 else ""
        return threads + batch + in_flight
