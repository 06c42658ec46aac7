"""The built-in backends and those of plug-ins. Naming a backend imports no runtime."""

from dataclasses import dataclass
from functools import cache

from inferpace.errors import InputError, suggest
from inferpace.plugins import BACKENDS_GROUP, with_plugins


@dataclass(frozen=True)
class Runtime:
    """An inference library, as pip and Python know it. Several backends may share one."""

    name: str
    module: str
    """The name under which it is imported."""
    distributions: str
    """A regular expression for the names under which it is published."""
    numpy2_since: str = "0"
    """Older releases fail to import under NumPy 2, and their metadata does not say so."""
    plugins: str | None = None
    """A regular expression for the distributions that are installed for it alone."""


@dataclass(frozen=True)
class BackendSpec:
    """All that is known of a backend without importing its runtime."""

    name: str
    """Its name as `--backend` takes it, in lower case."""
    title: str
    implementation: str
    """Its subclass of `Backend`, as MODULE:CLASS. Only a worker imports it."""
    runtime: Runtime
    formats: tuple[str, ...]
    """The model formats that it reads. It gets the first of them that a model has."""
    devices: tuple[str, ...] = ()
    """The kinds of device that it knows, by which a typo is found. Empty: any."""


_OPENVINO = Runtime("openvino", "openvino", "openvino")
_ONNXRUNTIME = Runtime(
    "onnxruntime",
    module="onnxruntime",
    distributions="onnxruntime(-(gpu|openvino|qnn))?",
    numpy2_since="1.19",
    plugins="onnxruntime-ep-.+|tensorrt(-.+)?",
)
_OPENCV = Runtime("opencv", "cv2", "opencv(-contrib)?-python(-headless)?", "4.10.0.84")
# What a source module is likely to import is installed for PyTorch alone.
_TORCH = Runtime("torch", "torch", "torch", "2.3", "torchvision|torchaudio|transformers|timm")
PYTORCH = "pytorch"
"""The name of the backend that runs a model's source, and of the format that it reads."""
_DEVICES = {
    "openvino": "CPU GPU NPU AUTO HETERO",
    "onnxruntime": "CPU CUDA TensorRT CoreML WebGPU OpenVINO OpenVINO_GPU OpenVINO_NPU",
    "opencv": "CPU OpenCL CUDA",
    PYTORCH: "CPU CUDA",
}
_BUILT_IN = [
    BackendSpec(
        name,
        title,
        f"inferpace.backends.{implementation}",
        runtime,
        formats,
        tuple(_DEVICES.get(name, "CPU").split()),
    )
    for name, title, implementation, runtime, formats in (
        ("openvino", "OpenVINO", "openvino.backend:OpenVino", _OPENVINO, ("ir", "onnx")),
        ("onnxruntime", "ONNX Runtime", "onnxruntime.session:OnnxRuntime", _ONNXRUNTIME, ("onnx",)),
        ("opencv", "OpenCV's own engine", "opencv.dnn:OpenCv", _OPENCV, ("onnx",)),
        ("opencv-openvino", "OpenCV", "opencv.openvino:OpenCvOpenVino", _OPENCV, ("onnx", "ir")),
        ("opencv-gapi", "G-API", "opencv.gapi:OpenCvGapi", _OPENCV, ("onnx", "ir")),
        (PYTORCH, "PyTorch", "pytorch:PyTorch", _TORCH, (PYTORCH,)),
    )
]
LAYER_BY_LAYER = BackendSpec(
    "openvino-layer-by-layer",
    "OpenVINO's reference kernels",
    "inferpace.audit.ir_layers:LayerByLayer",
    _OPENVINO,
    ("ir",),
)
"""It audits the baselines of IR files, and is not for users to name."""
DEFAULT_BACKENDS = ("openvino", "onnxruntime", "opencv")
"""The backends that run when none is named. Installing a plug-in does not add to them."""


@cache
def all_backends() -> dict[str, BackendSpec]:
    """Every backend's spec by its name, the built-in ones first."""
    return with_plugins(_BUILT_IN, BACKENDS_GROUP, BackendSpec)


def all_runtimes() -> dict[str, Runtime]:
    """Every backend's runtime by its name."""
    return {spec.runtime.name: spec.runtime for spec in all_backends().values()}


def runtime_of(backend: str) -> str:
    """The name of a backend's runtime."""
    return all_backends()[backend].runtime.name


def main_backend_of(runtime: str) -> str:
    """The name of the backend that stands for a runtime when only the runtime is named."""
    return next(name for name in all_backends() if runtime_of(name) == runtime)


def backend_name(typed: str) -> str:
    """A backend's name from a user's spelling of it."""
    name = typed.strip().lower()
    if name not in all_backends():
        raise InputError(f"There is no backend '{typed}'. {suggest(name, all_backends())}")
    return name
