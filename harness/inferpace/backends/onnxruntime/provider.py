"""What an execution provider of ONNX Runtime is to us: its hardware, options and precision."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any, ClassVar

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as native
from onnxruntime.datasets import get_example

from inferpace.backends.inventory import Adapter
from inferpace.backends.messages import gist
from inferpace.backends.onnxruntime.profiler import CPU_PROVIDER
from inferpace.backends.types import BackendConfig, Option
from inferpace.cells import Device
from inferpace.errors import unavailable

ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    *(cls for cls in vars(native).values() if isinstance(cls, type) and issubclass(cls, Exception)),
)
SMALL_MODEL = get_example("sigmoid.onnx")

ProviderOptions = dict[str, str]


@dataclass(frozen=True)
class Load:
    """The threads of a session, and the requests that it is to have in flight."""

    threads: int | None
    requests: int = 1


class Provider:
    """An execution provider. This base class is the CPU's; the others override what differs."""

    name: ClassVar[str] = CPU_PROVIDER
    plugin: ClassVar[str | None] = None
    """The distribution that brings it, if it is a plug-in."""
    build: ClassVar[str | None] = None
    """The distribution of ONNX Runtime that has it built in."""
    concurrent: ClassVar[bool] = True
    """Whether threads may call one session at once."""
    own_threads: ClassVar[bool] = False
    """Whether it computes on threads that ONNX Runtime does not know of."""
    memory: ClassVar[str | None] = "cpu"
    """The type of device to which its tensors can be bound. None: they go through the host."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def adapters(self) -> list[Adapter]:
        """The hardware that it can use. Raises CellFailure with what to install if it has none."""
        return [Adapter("CPU")]

    def chain(self, device: Device, load: Load) -> dict[str, ProviderOptions]:
        """The options of this provider, then of any that takes the nodes which it leaves."""
        return {self.name: {}}

    def option(self, key: str, value: Option) -> tuple[str, str]:
        """The provider in the chain that a user's option is for, and the value as it takes it."""
        return self.name, as_text(value)

    def cache_options(self, config: BackendConfig) -> ProviderOptions:
        """The options that make it compile through the run's cache, if it has a cache."""
        return {}

    def memory_in_use(self, device: Device) -> int | None:
        """The bytes in use on the device, if its driver tells."""
        return None

    def environment(self, device: Device) -> dict[str, str]:
        """The environment variables that must be set before a session starts."""
        return {}

    def hides_fallback(self) -> bool:
        """Whether it may itself compute on the CPU without saying so."""
        return False

    def release(self) -> str | None:
        """The plug-in in use, as a requirement."""
        if self.plugin and find_spec(self.plugin.replace("-", "_")):
            return f"{self.plugin}=={metadata.version(self.plugin)}"
        return None

    def plugin_device(self, device: Device) -> Any:
        """ONNX Runtime's handle on the device if the provider is a plug-in, else None."""
        return self._handles()[0] if self.release() else None

    def _handles(self) -> list[Any]:
        assert self.plugin
        _register(self.plugin)
        return [handle for handle in ort.get_ep_devices() if handle.ep_name == self.name]

    def _require_built_in(self, fix: str) -> None:
        self._require_intact_build()
        if self.name not in ort.get_available_providers():
            raise unavailable(fix)

    def _require_intact_build(self) -> None:
        """All builds install into one folder, and inferpace itself depends on the plain one."""
        if not self.build or self.name in ort.get_available_providers():
            return
        if installed := next(iter(metadata.distributions(name=self.build)), None):
            raise unavailable(
                f"{self.build} is installed, but another build of ONNX Runtime has overwritten it; "
                f"restore it with `pip install --force-reinstall --no-deps "
                f"{self.build}=={installed.version}`"
            )


def as_text(value: Option) -> str:
    """An option's value as sessions and most providers take it."""
    return str(int(value) if isinstance(value, bool) else value)


@cache
def _register(plugin: str) -> None:
    if not hasattr(ort, "register_execution_provider_library"):
        raise unavailable(f"ONNX Runtime {ort.__version__} is too old for {plugin}")
    library = import_module(plugin.replace("-", "_")).get_library_path()
    try:
        ort.register_execution_provider_library(plugin, library)
    except ERRORS as error:
        raise unavailable(f"{plugin} did not load: {gist(error)}") from None
