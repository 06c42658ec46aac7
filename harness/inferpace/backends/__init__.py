"""Backends run a model on a runtime. These are the names that the author of one needs."""

from inferpace.backends.base import Backend
from inferpace.backends.inventory import Adapter, Inventory
from inferpace.backends.registry import BackendSpec, Runtime
from inferpace.backends.threaded import ThreadedPipeline
from inferpace.backends.types import BackendConfig, Effective

__all__ = [
    "Adapter",
    "Backend",
    "BackendConfig",
    "BackendSpec",
    "Effective",
    "Inventory",
    "Runtime",
    "ThreadedPipeline",
]
