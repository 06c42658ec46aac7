"""The list of backends. Naming one imports nothing; `load_backend` imports that runtime alone."""

import sys
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from inferpace.errors import CellFailure, InputError, Status, suggest, unavailable

if TYPE_CHECKING:
    from inferpace.backends.base import Backend


@dataclass(frozen=True)
class Runtime:
    module: str
    """What it is imported as."""
    distributions: str
    """A regular expression for the names under which it is published."""
    numpy2_since: str = "0"
    """Older releases fail to import under NumPy 2, and their metadata does not say so."""
    plugins: str | None = None
    """A regular expression for the distributions that add devices to it."""


RUNTIMES = {
    "openvino": Runtime("openvino", "openvino"),
    "onnxruntime": Runtime(
        "onnxruntime", "onnxruntime(-(gpu|directml|openvino|qnn))?", "1.19", "onnxruntime-ep-.+"
    ),
    "opencv": Runtime("cv2", "opencv(-contrib)?-python(-headless)?", "4.10.0.84"),
}
"""Each is a backend too, and these are the default ones."""

BACKENDS = {
    "openvino": "openvino:OpenVino",
    "onnxruntime": "onnxruntime.session:OnnxRuntime",
    "opencv": "opencv.dnn:OpenCv",
    "opencv-openvino": "opencv.openvino:OpenCvOpenVino",
    "opencv-gapi": "opencv.gapi:OpenCvGapi",
}
READING_IR = frozenset({"openvino", "opencv-openvino", "opencv-gapi"})
"""The backends that read OpenVINO IR. All read ONNX."""


def runtime_of(backend: str) -> str:
    return backend.partition("-")[0]


def backend_name(typed: str) -> str:
    name = typed.strip().lower()
    if name not in BACKENDS:
        raise InputError(f"There is no backend '{typed}'. {suggest(name, BACKENDS)}")
    return name


def load_backend(name: str) -> "type[Backend]":
    module, _, attribute = BACKENDS[name].partition(":")
    try:
        backend: type[Backend] = getattr(import_module(f"{__name__}.{module}"), attribute)
    except ImportError as error:
        if (
            isinstance(error, ModuleNotFoundError)
            and error.name == RUNTIMES[runtime_of(name)].module
        ):
            raise unavailable(f"{name} is not installed for {sys.executable}") from None
        raise CellFailure(Status.CRASHED, f"{name} cannot be imported: {error}") from None
    return backend
