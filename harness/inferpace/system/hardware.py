"""What a machine is made of, as far as that decides its speed."""

import hashlib
import math
import platform
import re
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Self

import psutil

from inferpace import units
from inferpace.system import machine

_VECTOR_FEATURE = re.compile("avx|amx|fma$|f16c|asimd|sve|i8mm|bf16")
"""The CPU flags that count. The others come and go with kernels and microcode."""
_ACCELERATOR_CLASSES = ("0x03", "0x12")


@dataclass(frozen=True)
class Hardware:
    """The CPU, memory and accelerators of a machine."""

    cpu: str
    arch: str
    features: tuple[str, ...]
    cpus: int
    usable_cores: int
    memory: int
    accelerators: tuple[str, ...]
    """Their PCI vendor and device numbers."""

    @classmethod
    def here(cls) -> Self:
        """The hardware of this machine."""
        cards = (
            ":".join((slot / key).read_text().strip()[2:] for key in ("vendor", "device"))
            for slot in Path("/sys/bus/pci/devices").glob("*")
            if (slot / "class").read_text().startswith(_ACCELERATOR_CLASSES)
        )
        return cls(
            machine.cpu_name(),
            platform.machine(),
            tuple(sorted(filter(_VECTOR_FEATURE.match, machine.cpu_features()))),
            psutil.cpu_count() or 1,
            machine.usable_cores(),
            psutil.virtual_memory().total,
            tuple(sorted(cards)),
        )

    @property
    def fingerprint(self) -> str:
        """A short hash that tells machines of different hardware apart."""
        # How much memory is left to count differs a little from boot to boot.
        rounded = replace(self, memory=math.ceil(math.log2(max(self.memory, 1))))
        return hashlib.sha256(repr(astuple(rounded)).encode()).hexdigest()[:6]

    def __str__(self) -> str:
        cards = "".join(f", accelerator {card}" for card in self.accelerators)
        cores = units.count(self.usable_cores, "core")
        return f"{self.cpu}, {cores}, {self.memory / 2**30:.0f} GiB{cards}"
