"""OpenVINO's devices, and what a compiled model tells of where it runs."""

from typing import Any

from inferpace.backends.inventory import Adapter, Inventory
from inferpace.cells import Device, Precision
from inferpace.errors import unavailable

_CAPABILITIES = {Precision.F32: "FP32", Precision.F16: "FP16", Precision.BF16: "BF16"}
_NEEDS = {
    "GPU": "it needs an Intel GPU and Intel's OpenCL driver (intel-opencl-icd)",
    "NPU": "it needs an Intel NPU, its driver and Level Zero; WSL has none",
}
_HOST_KERNELS = ("cpu_impl", "non_max_suppression_impl", "non_max_suppression_gather_impl")
"""In the names of the kernels that the GPU plug-in runs on the host."""
_NAMELESS_HOST_KERNELS = ("DetectionOutput undef", "Proposal undef")


def inventory(core: Any) -> Inventory:
    """The hardware that OpenVINO finds."""

    def adapter(name: str) -> Adapter:
        native = core.get_property(name, "OPTIMIZATION_CAPABILITIES")
        precisions = tuple(precision for precision, key in _CAPABILITIES.items() if key in native)
        product = str(core.get_property(name, "FULL_DEVICE_NAME")).strip()
        memory = _told(core, name, f"{Device.parse(name).kind}_DEVICE_TOTAL_MEM_SIZE")
        return Adapter(name, product, precisions, memory=memory)

    adapters = [adapter(name) for name in core.available_devices]
    kinds = {each.device.kind for each in adapters}
    return Inventory(adapters, {kind: need for kind, need in _NEEDS.items() if kind not in kinds})


def adapters_for(core: Any, device: Device) -> list[Adapter]:
    """The hardware on which a device may run. Raises CellFailure if some of it is not here."""
    present = inventory(core)
    if device.kind == "HETERO" and not device.members:
        raise unavailable("HETERO needs its devices, as in HETERO:GPU,CPU")
    if device.is_virtual and not device.members:
        return [one for one in present.adapters if one.device.kind != "NPU"]  # As AUTO does.
    wanted = map(Device.parse, device.members or [device.hardware])
    adapters = [present.find(one, "OpenVINO") for one in wanted]
    for adapter in adapters:
        if device.precision is Precision.F32 and Precision.F32 not in adapter.precisions:
            fix = f"{device.hardware}-f16" if device.is_virtual else " or ".join(adapter.names())
            raise unavailable(f"this {adapter.hardware} has no FP32; ask for {fix}")
    return adapters


def memory_in_use(core: Any, adapter: Adapter) -> int | None:
    """The bytes that this process holds on an accelerator."""
    if adapter.device.kind == "NPU":
        held: int | None = _told(core, adapter.hardware, "NPU_DEVICE_ALLOC_MEM_SIZE")
        return held
    by_kind = _told(core, adapter.hardware, "GPU_MEMORY_STATISTICS")
    return None if by_kind is None else sum(by_kind.values()) - by_kind.get("usm_host", 0)


def execution_devices(compiled: Any) -> list[str]:
    """The names of the hardware on which a compiled model runs."""
    used = compiled.get_property("EXECUTION_DEVICES")
    return [used] if isinstance(used, str) else list(used)


def read_back(compiled: Any, key: str) -> list[Any]:
    """A property of a compiled model on each of its devices that has it."""
    supported = compiled.get_property("SUPPORTED_PROPERTIES")
    if key in supported:
        return [compiled.get_property(key)]
    parts = compiled.get_property("DEVICE_PROPERTIES") if "DEVICE_PROPERTIES" in supported else {}
    return [properties[key] for properties in parts.values() if key in properties]


def count_of(compiled: Any, key: str) -> int | None:
    """The threads or the streams of a compiled model, if it tells."""
    return max(map(int, read_back(compiled, key)), default=None)


def runs_on_host(kernel: str) -> bool:
    """Whether the GPU plug-in computes a layer, given with its kernel, on the CPU."""
    return kernel in _NAMELESS_HOST_KERNELS or any(name in kernel for name in _HOST_KERNELS)


def _told(core: Any, name: str, key: str) -> Any:
    return (
        core.get_property(name, key)
        if key in core.get_property(name, "SUPPORTED_PROPERTIES")
        else None
    )
