"""Every execution provider of ONNX Runtime that can be named as a device."""

from collections.abc import Iterable

from inferpace.backends.cuda import CUDA, TENSORRT
from inferpace.backends.inventory import Inventory
from inferpace.backends.onnxruntime.coreml import CoreMl
from inferpace.backends.onnxruntime.intel import OpenVinoProvider
from inferpace.backends.onnxruntime.nvidia import Cuda, TensorRt
from inferpace.backends.onnxruntime.provider import Provider
from inferpace.backends.onnxruntime.webgpu import WebGpu
from inferpace.errors import CellFailure

PROVIDERS = {
    provider.kind: provider
    for provider in (
        Provider("CPU"),
        Cuda(CUDA),
        TensorRt(TENSORRT),
        CoreMl("CoreML"),
        WebGpu("WebGPU"),
        OpenVinoProvider("OpenVINO"),
        OpenVinoProvider("OpenVINO_GPU"),
        OpenVinoProvider("OpenVINO_NPU"),
    )
}


def inventory(kinds: Iterable[str]) -> Inventory:
    """The adapters of these kinds of provider, and what each that has none needs."""
    adapters, missing = [], {}
    for kind in kinds:
        try:
            adapters += PROVIDERS[kind].adapters()
        except CellFailure as failure:
            missing[kind] = failure.reason
    return Inventory(adapters, missing)
