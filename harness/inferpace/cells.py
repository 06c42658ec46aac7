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
        """The least precise of these formats, or FP32 if none is given."""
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
    """The hardware and precision that a cell runs on, such as GPU.1-f16."""

    kind: str
    index: int | None = None
    precision: Precision | None = Precision.F32
    """None leaves the choice to the runtime."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """The device that a name means, in any letter case. Raises InputError for a bad name."""
        match = _DEVICE.fullmatch(text.strip())
        if not match:
            raise InputError(
                f"'{text}' is not a device. Write a name such as CPU or GPU.1, followed by "
                "-f16, -bf16 or -auto if it should not compute in FP32."
            )
        kind = _SPELLINGS.get(match[1].upper(), match[1].upper())
        suffix = (match[3] or "f32").lower()
        precision = None if suffix == "auto" else Precision(suffix.replace("fp", "f"))
        number = None if match[2] is None else int(match[2])
        is_first_cpu = kind in _ON_THE_CPU and number == 0
        return cls(kind, None if is_first_cpu else number, precision)

    @property
    def hardware(self) -> str:
        """Its name without the precision, such as GPU.1."""
        return self.kind if self.index is None else f"{self.kind}.{self.index}"

    @property
    def is_cpu(self) -> bool:
        """Whether it computes on this machine's CPU."""
        return self.hardware in _ON_THE_CPU

    def is_same_hardware(self, other: "Device") -> bool:
        """Whether the two differ in precision at most. GPU and GPU.0 are the same."""
        return (self.kind, self.index or 0) == (other.kind, other.index or 0)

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

    threads: int
    requests: int = 1
    batch: int = 1
    """How many of the model's own inputs go into one request."""

    def __str__(self) -> str:
        threads = f"{self.threads} threads" if self.threads > 1 else f"{self.threads} thread"
        batch = f", batch {self.batch}" if self.batch > 1 else ""
        in_flight = f", {self.requests} in flight" if self.requests > 1 else ""
        return threads + batch + in_flight
