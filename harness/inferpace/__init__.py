"""Speed and numerical drift of neural-network inference, across runtimes and commits."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from inferpace.errors import InputError
from inferpace.progress import Progress

# These report to their vendors from the moment they are imported. Every process that we
# start imports this package first or inherits from one that has.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

__all__ = ["InputError", "Progress", "compare", "load_results", "run"]

if TYPE_CHECKING:
    from inferpace.api import compare, load_results, run
else:

    def __getattr__(name: str) -> object:
        """Import the commands on first use: workers import this file too, and have only NumPy."""
        if name not in __all__:
            raise AttributeError(f"module 'inferpace' has no attribute '{name}'")
        return getattr(import_module("inferpace.api"), name)

    def __dir__() -> list[str]:
        return __all__
