"""The list of backends. Naming one imports nothing; `load_backend` imports that runtime alone."""

import sys
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from inferpace.errors import CellFailure, InputError, Status, suggest, unavailable

if TYPE_CHECKING:
    from inferpace.backends.protocol import Backend


@dataclass(frozen=True)
class Registration:
    implementation: str
    module: str
    """What the runtime is imported as."""
    distributions: str
    """A regular expression for the names under which the runtime is published."""
    numpy2_since: str = "0"
    """Older releases fail to import under NumPy 2, and their metadata does not say so."""


BACKENDS = {
    "openvino": Registration("openvino:OpenVino", "openvino", "openvino"),
    "onnxruntime": Registration(
        "onnxruntime:OnnxRuntime",
        "onnxruntime",
        "onnxruntime(-(gpu|directml|openvino|qnn))?",
        "1.19",
    ),
    "opencv": Registration(
        "opencv:OpenCv", "cv2", "opencv(-contrib)?-python(-headless)?", "4.10.0.84"
    ),
}


def backend_name(typed: str) -> str:
    name = typed.strip().lower()
    if name not in BACKENDS:
        raise InputError(f"There is no backend '{typed}'. {suggest(name, BACKENDS)}")
    return name


def load_backend(name: str) -> "type[Backend]":
    module, _, attribute = BACKENDS[name].implementation.partition(":")
    try:
        backend: type[Backend] = getattr(import_module(f"{__name__}.{module}"), attribute)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == BACKENDS[name].module:
            raise unavailable(f"{name} is not installed for {sys.executable}") from None
        raise CellFailure(Status.CRASHED, f"{name} cannot be imported: {error}") from None
    return backend
