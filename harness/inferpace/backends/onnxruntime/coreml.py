"""ONNX Runtime's Core ML provider."""

import onnxruntime as ort

from inferpace.backends.inventory import Adapter
from inferpace.backends.onnxruntime.provider import Load, Provider, ProviderOptions
from inferpace.backends.types import BackendConfig
from inferpace.cells import Device, Precision
from inferpace.errors import unavailable


class CoreMl(Provider):
    """The provider for Apple's Core ML."""

    name = "CoreMLExecutionProvider"
    memory = None

    def adapters(self) -> list[Adapter]:
        self._require_built_in("it needs macOS")
        if tuple(map(int, ort.__version__.split(".")[:2])) < (1, 21):
            raise unavailable("it needs ONNX Runtime 1.21 or newer, to be held to a precision")
        return [Adapter(self.kind, precisions=(Precision.F32, Precision.F16))]

    def chain(self, device: Device, load: Load) -> dict[str, ProviderOptions]:
        # A NeuralNetwork computes in f16 off the CPU, and the Neural Engine has nothing else.
        options: dict[Precision | None, dict[str, str]] = {
            Precision.F32: {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU"},
            Precision.F16: {"ModelFormat": "NeuralNetwork", "MLComputeUnits": "ALL"},
        }
        return {self.name: options.get(device.precision, {})}

    def cache_options(self, config: BackendConfig) -> ProviderOptions:
        return {"ModelCacheDirectory": config.model_cache} if config.model_cache else {}

    def hides_fallback(self) -> bool:
        return True
