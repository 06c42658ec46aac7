"""Asking NVIDIA's driver about its cards, and which packages each needs. No card is opened."""

import ctypes
from dataclasses import dataclass

CUDA, TENSORRT = "CUDA", "TensorRT"
GPU_BUILD = "onnxruntime-gpu[cuda,cudnn]"
"""Without its extras it brings no CUDA library."""

_CAPABILITY_ATTRIBUTES = (75, 76)
_TURING = (7, 5)
"""The oldest generation that CUDA 13, cuDNN 9.11 and today's TensorRT 10 support."""
_RELEASES = {12: "1.26.0", 13: "1.32.0"}
"""For each CUDA, the newest release of ONNX Runtime that is known to resolve with it."""


@dataclass(frozen=True)
class CudaDevice:
    """An NVIDIA GPU as CUDA lists it."""

    name: str
    capability: tuple[int, ...]
    memory: int
    driver: int
    """The major number of the newest CUDA that its driver supports."""

    def requirements(self, kind: str) -> list[str]:
        """What ONNX Runtime needs to run on it as that kind of device. Empty: nothing will do."""
        is_old = self.capability < _TURING
        cuda = min(self.driver, min(_RELEASES) if is_old else max(_RELEASES))
        if cuda not in _RELEASES or (is_old and kind == TENSORRT):
            return []
        lines = [f"{GPU_BUILD}=={_RELEASES[cuda]}"]
        if is_old:
            lines.append("nvidia-cudnn-cu12<9.11")
        if kind == TENSORRT:
            lines.append(f"tensorrt-cu{cuda}-libs>=10,<11")
        return lines


def cuda_devices() -> list[CudaDevice]:
    """The GPUs in CUDA's own order; none without NVIDIA's driver."""
    cuda, count, version = _library("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    if not cuda or cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    cuda.cuDriverGetVersion(ctypes.byref(version))
    found = []
    for index in range(count.value):
        handle, name, memory = (
            _handle(cuda, index),
            ctypes.create_string_buffer(256),
            ctypes.c_size_t(),
        )
        cuda.cuDeviceGetName(name, len(name), handle)
        cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), handle)
        capability = tuple(_attribute(cuda, handle, one) for one in _CAPABILITY_ATTRIBUTES)
        product = name.value.decode(errors="replace")
        found.append(CudaDevice(product, capability, memory.value, version.value // 1000))
    return found


def memory_in_use(index: int) -> int | None:
    """The bytes that all processes hold on a card, if NVML tells.

    Its figures for single processes are of no use in a container, where they have other ids.
    """
    cuda, nvml = _library("libcuda.so.1"), _library("libnvidia-ml.so.1")
    if not (cuda and nvml) or cuda.cuInit(0) or nvml.nvmlInit_v2():
        return None
    # NVML numbers the cards in another order, and ignores CUDA_VISIBLE_DEVICES.
    slot, card, sizes = ctypes.create_string_buffer(32), ctypes.c_void_p(), (ctypes.c_uint64 * 3)()
    failed = (
        cuda.cuDeviceGetPCIBusId(slot, len(slot), _handle(cuda, index))
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(slot, ctypes.byref(card))
        or nvml.nvmlDeviceGetMemoryInfo(card, sizes)
    )
    _total, _free, used = sizes
    return None if failed else int(used)


def _library(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def _handle(cuda: ctypes.CDLL, index: int) -> ctypes.c_int:
    handle = ctypes.c_int()
    cuda.cuDeviceGet(ctypes.byref(handle), index)
    return handle


def _attribute(cuda: ctypes.CDLL, handle: ctypes.c_int, number: int) -> int:
    value = ctypes.c_int()
    cuda.cuDeviceGetAttribute(ctypes.byref(value), number, handle)
    return value.value
