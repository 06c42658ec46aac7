"""What a backend can run on here, and what it would take to run on the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from inferpace.cells import Device, Precision
from inferpace.errors import unavailable


@dataclass(frozen=True)
class Adapter:
    """One piece of hardware, or a driver that emulates one."""

    hardware: str
    """Its name as `-d` takes it, without a precision."""
    product: str | None = None
    precisions: tuple[Precision, ...] = (Precision.F32,)
    """The precisions that it has natively and that the backend can ask for."""
    software: bool = False
    memory: int | None = None
    """The bytes that an accelerator has, if its driver tells."""

    @property
    def device(self) -> Device:
        """The hardware as a `Device`, in FP32."""
        return Device.parse(self.hardware)

    def names(self) -> list[str]:
        """Its device name at each of its precisions, as `-d` takes them."""
        return [str(replace(self.device, precision=one)) for one in self.precisions]


@dataclass(frozen=True)
class Inventory:
    """The adapters that a backend can use on this machine."""

    adapters: Sequence[Adapter]
    missing: dict[str, str] = field(default_factory=dict)
    """For each kind of device that cannot run here, what it needs."""

    def find(self, device: Device, runtime: str) -> Adapter:
        """The adapter for a device. Raises CellFailure, with what it needs, if there is none."""
        for adapter in self.adapters:
            if adapter.device.is_same_hardware(device):
                return adapter
        lack = f"{runtime} has no {device.hardware} here"
        if device.kind in self.missing:
            raise unavailable(f"{lack}: {self.missing[device.kind]}")
        raise unavailable(f"{lack}, only {', '.join(each.hardware for each in self.adapters)}")


def numbered(kind: str, index: int) -> str:
    """The name of a kind's device with this index: GPU for the first, then GPU.1."""
    return f"{kind}.{index}" if index else kind
