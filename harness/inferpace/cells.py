"""What is measured: one model on one backend and one device."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from inferpace.errors import InputError


class Precision(StrEnum):
    """Number formats, finest first."""

    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    INT8 = "int8"

    @classmethod
    def coarsest(cls, *precisions: "Precision") -> "Precision":
        return max(precisions, key=list(cls).index, default=cls.F32)


_DEVICE = re.compile(
    r"([a-z]+(?:_[a-z]+)?)(?:\.(\d+))?(?:-(fp?32|fp?16|bf16|auto))?", re.IGNORECASE
)
_MIXED_CASE = ("OpenCL", "WebGPU", "TensorRT", "CoreML", "DirectML", "OpenVINO")
_SPELLINGS = {name.upper(): name for name in (*_MIXED_CASE, "OpenVINO_GPU", "OpenVINO_NPU")}
_SPELLINGS["OPENVINO_CPU"] = "OpenVINO"
_ON_THE_CPU = ("CPU", "OpenVINO")
"""The second is ONNX Runtime's provider of that name."""


@dataclass(frozen=True)
class Device:
    kind: str
    index: int | None = None
    precision: Precision | None = Precision.F32
    """None leaves the choice to the runtime."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _DEVICE.fullmatch(text.strip())
        if not match:
            raise InputError(
                f"'{text}' is not a device. Write a name such as CPU or GPU.1, followed by "
                "-f16, -bf16 or -auto if it should not compute in FP32."
            )
        kind, index, suffix = match[1].upper(), match[2], (match[3] or "f32").lower()
        precision = None if suffix == "auto" else Precision(suffix.replace("fp", "f"))
        kind, number = _SPELLINGS.get(kind, kind), None if index is None else int(index)
        return cls(kind, (number or None) if kind in _ON_THE_CPU else number, precision)

    @property
    def hardware(self) -> str:
        return self.kind if self.index is None else f"{self.kind}.{self.index}"

    @property
    def is_cpu(self) -> bool:
        return self.hardware in _ON_THE_CPU

    def is_same_hardware(self, other: "Device") -> bool:
        return (self.kind, self.index or 0) == (other.kind, other.index or 0)

    def __str__(self) -> str:
        if self.precision is Precision.F32:
            return self.hardware
        return f"{self.hardware}-{self.precision or 'auto'}"


@dataclass(frozen=True)
class Cell:
    model: str
    backend: str
    device: str

    def __str__(self) -> str:
        return f"{self.model} / {self.backend} / {self.device}"


@dataclass(frozen=True)
class Setting:
    """A way to run a cell other than the suite's."""

    threads: int
    requests: int = 1
    batch: int = 1
    """How many of the model's own inputs go into one request."""

    def __str__(self) -> str:
        batch = f", batch {self.batch}" * (self.batch > 1)
        flight = f", {self.requests} in flight" * (self.requests > 1)
        return f"{self.threads} thread{'s' * (self.threads > 1)}{batch}{flight}"
