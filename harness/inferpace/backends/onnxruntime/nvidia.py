"""ONNX Runtime's CUDA and TensorRT providers."""

import re
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import ClassVar

import onnxruntime as ort

from inferpace.backends.cuda import GPU_BUILD, CudaDevice, cuda_devices, memory_in_use
from inferpace.backends.inventory import Adapter, numbered
from inferpace.backends.messages import captured_log
from inferpace.backends.onnxruntime.provider import (
    ERRORS,
    SMALL_MODEL,
    Load,
    Provider,
    ProviderOptions,
    as_text,
)
from inferpace.backends.types import BackendConfig, Option
from inferpace.cells import Device, Precision
from inferpace.errors import unavailable

_AMPERE = (8, 0)


class Cuda(Provider):
    """The provider for NVIDIA's GPUs, on CUDA and cuDNN."""

    name = "CUDAExecutionProvider"
    build = "onnxruntime-gpu"
    memory = "cuda"

    def adapters(self) -> list[Adapter]:
        self._require_intact_build()
        if not (cards := cuda_devices()):
            raise unavailable(f"it needs an NVIDIA GPU with its driver, and {GPU_BUILD}")
        if lack := self._lack():
            lines = cards[0].requirements(self.kind)
            fix = f"put {' and '.join(lines)} in runtimes.txt or --with"
            raise unavailable(f"{lack}; {fix if lines else 'this card or its driver is too old'}")
        return [
            Adapter(numbered(self.kind, n), card.name, self._precisions(card), memory=card.memory)
            for n, card in enumerate(cards)
        ]

    def chain(self, device: Device, load: Load) -> dict[str, ProviderOptions]:
        exact = {"use_tf32": "0"} if device.precision else {}
        return {Cuda.name: {"device_id": str(device.index or 0)} | exact}

    def memory_in_use(self, device: Device) -> int | None:
        return memory_in_use(device.index or 0)

    def _precisions(self, card: CudaDevice) -> tuple[Precision, ...]:
        return (Precision.F32,)

    def _lack(self) -> str | None:
        """What keeps the provider from starting, in the runtime's own words where it has any."""
        if self.name not in ort.get_available_providers():
            return "this build of ONNX Runtime is for the CPU"
        with captured_log() as log:
            self._preload()
            # The libraries are loaded before the options are read, and so no card is opened.
            unknown = [(self.name, {"no_such_option": "0"})]
            with suppress(*ERRORS):
                ort.InferenceSession(SMALL_MODEL, providers=unknown, enable_fallback=0)
            told = re.search(r"Failed to load library .*? with error: (.*)", log())
        return f'{self.name} cannot be loaded: "{told[1]}"' if told else None

    def _preload(self) -> None:
        """Load the libraries that pip installed, which lie on no search path."""
        if hasattr(ort, "preload_dlls"):
            ort.preload_dlls()


class TensorRt(Cuda):
    """The TensorRT provider, which leaves to CUDA's the nodes that it cannot run."""

    name = "TensorrtExecutionProvider"
    _SWITCHES: ClassVar = {Precision.F16: "trt_fp16_enable", Precision.BF16: "trt_bf16_enable"}

    def chain(self, device: Device, load: Load) -> dict[str, ProviderOptions]:
        own = {"device_id": str(device.index or 0)}
        if device.precision in self._SWITCHES:
            own[self._SWITCHES[device.precision]] = "True"
        return {self.name: own} | super().chain(device, load)

    def option(self, key: str, value: Option) -> tuple[str, str]:
        if key.startswith("trt_"):
            return self.name, str(value)  # It takes only True and False.
        return Cuda.name, as_text(value)

    def cache_options(self, config: BackendConfig) -> ProviderOptions:
        # An engine cannot be saved later, and to write it is nothing beside building it.
        if not config.driver_cache:
            return {"trt_engine_cache_enable": "False"}
        return {"trt_engine_cache_enable": "True", "trt_engine_cache_path": config.driver_cache}

    def environment(self, device: Device) -> dict[str, str]:
        # Unlike CUDA's provider, it has no option for this.
        return {"NVIDIA_TF32_OVERRIDE": "0"} if device.precision else {}

    def _precisions(self, card: CudaDevice) -> tuple[Precision, ...]:
        always = (Precision.F32, Precision.F16)
        return (*always, Precision.BF16) if card.capability >= _AMPERE else always

    def _preload(self) -> None:
        super()._preload()
        if find_spec("tensorrt_libs"):
            import_module("tensorrt_libs")
