"""Asking Vulkan which adapters it has, since WebGPU does not tell."""

import ctypes
import struct
from dataclasses import dataclass

_VULKAN_1_1 = 1 << 22 | 1 << 12
_VULKAN_PROPERTIES = struct.Struct("=16xI256s")
"""The type and the name in a VkPhysicalDeviceProperties, which is under a kilobyte long."""
_DISCRETE, _INTEGRATED, _SOFTWARE = 2, 1, 4
_HEAP_COUNT = struct.Struct("=260xI")
_HEAP = struct.Struct("=QI4x")
"""A heap's size and flags. The heaps follow their count in VkPhysicalDeviceMemoryProperties."""
_DEVICE_LOCAL = 1


@dataclass(frozen=True)
class VulkanDevice:
    """An adapter as Vulkan lists it."""

    name: str
    type: int
    memory: int | None = None
    """The bytes of its largest heap."""

    @property
    def software(self) -> bool:
        """Whether it is a driver that computes on the CPU."""
        return self.type == _SOFTWARE

    @property
    def rank(self) -> int:
        """Its place in WebGPU's order of preference for high performance."""
        return {_DISCRETE: 0, _INTEGRATED: 1, _SOFTWARE: 2}.get(self.type, 3)


class _ApplicationInfo(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int),
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("version", ctypes.c_uint32),
        ("engine", ctypes.c_char_p),
        ("engine_version", ctypes.c_uint32),
        ("api_version", ctypes.c_uint32),
    )


class _InstanceCreateInfo(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int),
        ("next", ctypes.c_void_p),
        ("flags", ctypes.c_uint32),
        ("application", ctypes.POINTER(_ApplicationInfo)),
        ("layer_count", ctypes.c_uint32),
        ("layers", ctypes.c_void_p),
        ("extension_count", ctypes.c_uint32),
        ("extensions", ctypes.c_void_p),
    )


def vulkan_devices() -> list[VulkanDevice]:
    """The adapters that Vulkan lists; none without a loader or a driver."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    application = _ApplicationInfo(type=0, api_version=_VULKAN_1_1)
    request = _InstanceCreateInfo(type=1, application=ctypes.pointer(application))
    instance, count = ctypes.c_void_p(), ctypes.c_uint32()
    # The instance is never destroyed: it holds no device.
    if vulkan.vkCreateInstance(ctypes.byref(request), None, ctypes.byref(instance)):
        return []
    vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), None)
    handles = (ctypes.c_void_p * count.value)()
    if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles):
        return []
    found = []
    for handle in handles[: count.value]:
        properties = ctypes.create_string_buffer(4096)
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        kind, name = _VULKAN_PROPERTIES.unpack_from(properties)
        name = name.partition(b"\0")[0].decode(errors="replace")
        vulkan.vkGetPhysicalDeviceMemoryProperties(ctypes.c_void_p(handle), properties)
        found.append(VulkanDevice(name, kind, _largest_heap(properties.raw)))
    return found


def _largest_heap(properties: bytes) -> int | None:
    (count,) = _HEAP_COUNT.unpack_from(properties)
    heaps = _HEAP.iter_unpack(properties[_HEAP_COUNT.size :][: count * _HEAP.size])
    return max((size for size, flags in heaps if flags & _DEVICE_LOCAL), default=None)
