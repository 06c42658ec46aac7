"""ONNX Runtime's WebGPU provider."""

import os
import re
import sys
from functools import cached_property

import onnxruntime as ort

from inferpace.backends.inventory import Adapter, numbered
from inferpace.backends.onnxruntime.provider import (
    ERRORS,
    SMALL_MODEL,
    Load,
    Provider,
    ProviderOptions,
)
from inferpace.backends.vulkan import vulkan_devices
from inferpace.cells import Device
from inferpace.errors import unavailable


class WebGpu(Provider):
    """The WebGPU plug-in.

    It never tells which adapter it took, so Vulkan is asked, and the two lists must agree.
    """

    name = "WebGpuExecutionProvider"
    memory = None
    plugin = "onnxruntime-ep-webgpu"
    # The sessions of a process share one queue, and some releases leave it to us to take turns.
    concurrent = False

    def adapters(self) -> list[Adapter]:
        if not self.release():
            raise unavailable(f"add {self.plugin} to runtimes.txt")
        os.environ.update(self.environment(Device(self.kind)))
        if sys.platform == "darwin":
            return [Adapter(numbered(self.kind, n)) for n in range(self._adapter_count)]
        found = vulkan_devices()
        if not found:
            raise unavailable("it needs the Vulkan loader, libvulkan.so.1, and a Vulkan driver")
        if {each.software for each in found} == {True, False}:
            # Or a GPU that WebGPU passes over would leave its place to the software.
            hidden = [os.environ.get("VK_LOADER_DRIVERS_DISABLE"), "*lvp*", "*swiftshader*"]
            os.environ["VK_LOADER_DRIVERS_DISABLE"] = ",".join(filter(None, hidden))
            found = vulkan_devices()
        if (count := self._adapter_count) != len(found):
            names = ", ".join(each.name for each in found)
            raise unavailable(
                f"it accepts {count} of Vulkan's adapters ({names}); "
                "update the driver, or name the manifest of a good one in VK_DRIVER_FILES"
            )
        return [
            Adapter(
                numbered(self.kind, index), each.name, software=each.software, memory=each.memory
            )
            for index, each in enumerate(sorted(found, key=lambda each: each.rank))
        ]

    def chain(self, device: Device, load: Load) -> dict[str, ProviderOptions]:
        choice = {"powerPreference": "high-performance", "adapterIndex": str(device.index or 0)}
        return {self.name: choice}

    def environment(self, device: Device) -> dict[str, str]:
        # Without it, a GPU that is not under /sys/class/drm, as in containers, is not found either.
        return {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}

    @cached_property
    def _adapter_count(self) -> int:
        """The number of its adapters, which it tells if its first session asks for one beyond."""
        settings = ort.SessionOptions()
        options = self.chain(Device(self.kind, index=1000), Load(threads=1))[self.name]
        settings.add_provider_for_devices(self._handles()[:1], options)
        try:
            ort.InferenceSession(SMALL_MODEL, settings, enable_fallback=0)
        except ERRORS as error:
            if told := re.search(r"enumerated (\d+) adapter", str(error)):
                return int(told[1])
        raise unavailable(f"{self.release()} does not tell its adapters, as 0.5 does")
