"""What a backend can run on here, and what it would take to run on the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from inferpace.cells import Device, Precision
from inferpace.errors import unavailable


@dataclass(frozen=True)
class Adapter:
    """One piece of hardware, or a driver that plays one."""

    hardware: str
    """As `-d` takes it, without a precision."""
    product: str | None = None
    precisions: tuple[Precision, ...] = (Precision.F32,)
    """Those that it has natively and that the backend can ask for."""
    software: bool = False

    @property
    def device(self) -> Device:
        return Device.parse(self.hardware)

    def names(self) -> list[str]:
        kind, index = self.device.kind, self.device.index
        return [str(Device(kind, index, precision)) for precision in self.precisions]


@dataclass(frozen=True)
class Inventory:
    adapters: Sequence[Adapter]
    missing: dict[str, str] = field(default_factory=dict)
    """For each kind of device that cannot run here, what it needs."""

    def find(self, device: Device, runtime: str) -> Adapter:
        for adapter in self.adapters:
            if adapter.device.is_same_hardware(device):
                return adapter
        lack = f"{runtime} has no {device.hardware} here"
        if device.kind in self.missing:
            raise unavailable(f"{lack}: {self.missing[device.kind]}")
        raise unavailable(f"{lack}, only {', '.join(each.hardware for each in self.adapters)}")


def numbered(kind: str, index: int) -> str:
    return f"{kind}.{index}" if index else kind
