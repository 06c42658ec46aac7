"""ONNX Runtime."""

import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as native

from inferpace.backends.onnxruntime_trace import read_layers
from inferpace.backends.protocol import Call, Effective, Job, Layer, Option, Pipeline
from inferpace.backends.threaded import ThreadedPipeline, pool_threads
from inferpace.cells import Device, Precision
from inferpace.errors import InputError, suggest, unavailable, unsupported
from inferpace.tensors import Tensors

_PROVIDERS = {"CPU": "CPUExecutionProvider", "CUDA": "CUDAExecutionProvider"}
_PROVIDER_OPTION = "provider."
_WARM_UP_CALLS = 2
_PROFILED_CALLS = range(3, 50)
"""Each adds about a kilobyte per node to the trace."""


class OnnxRuntime:
    errors: ClassVar[tuple[type[Exception], ...]] = (
        RuntimeError,
        *(e for e in vars(native).values() if isinstance(e, type) and issubclass(e, Exception)),
    )

    @staticmethod
    def version() -> str:
        return str(ort.__version__)

    @staticmethod
    def devices() -> dict[str, str]:
        built_in = ort.get_available_providers()
        return {name: provider for name, provider in _PROVIDERS.items() if provider in built_in}

    def __init__(self, job: Job) -> None:
        self._job = job
        self._device = device = Device.parse(job.device)
        if device.kind not in self.devices() or (device.kind == "CPU" and device.index):
            raise unavailable(
                f"ONNX Runtime has no {device.hardware} here, only {', '.join(self.devices())}"
            )
        if device.precision not in (Precision.F32, None):
            raise unavailable(
                f"ONNX Runtime computes in the graph's own types and has no {device.precision} "
                "mode; convert the model and list it as a variant"
            )
        if Path(job.model).suffix.lower() == ".xml":
            raise unsupported("ONNX Runtime does not read OpenVINO IR")
        self._settings = self._session_options(job.threads)

    def read(self) -> bool:
        return False

    def reshape(self) -> bool:
        return False

    def compile(self) -> None:
        self._session = self._open(self._job.model, self._settings)

    def bind(self, feed: Tensors) -> Call:
        self._feed = feed
        return partial(self._session.run, list(self._job.outputs), feed)

    def infer(self, feed: Tensors) -> Tensors:
        names = list(self._job.outputs)
        return dict(zip(names, self._session.run(names, feed), strict=True))

    def effective(self) -> Effective:
        threads = self._session.get_session_options().intra_op_num_threads
        provider = self._session.get_providers()[0]
        kind = next(name for name, known in _PROVIDERS.items() if known == provider)
        index = self._session.get_provider_options()[provider].get("device_id")
        device = kind if index is None else f"{kind}.{index}"
        return Effective(self.version(), device, precision=None, threads=threads or None)

    def kernels(self) -> list[str] | None:
        return [layer.op for layer in self._traced(self._feed, seconds=0)]

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        # On an accelerator a node's time is only that of putting it in the queue.
        return self._traced(feed, seconds) if self._device.is_cpu else None

    def cached_compile(self, folder: Path) -> Call | None:
        if not self._device.is_cpu:
            return None
        optimised, whole = folder / "optimised.onnx", folder / "whole"
        if not whole.exists():
            saving = self._session_options(self._job.threads)
            saving.optimized_model_filepath = str(optimised)
            saving.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "optimised.data"
            )
            self._open(self._job.model, saving)
            whole.touch()
        loading = self._session_options(self._job.threads)
        loading.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        return partial(self._open, str(optimised), loading)

    def pipeline(self) -> Pipeline:
        # `run_async` would leave one thread idle, and refuses to work with a single one.
        del self._session
        settings = self._session_options(pool_threads(self._job))
        self._session = self._open(self._job.model, settings)
        return ThreadedPipeline(
            [self] * self._job.requests,
            "threads calling one session",
            pool=self._session.get_session_options().intra_op_num_threads,
        )

    def _traced(self, feed: Tensors, seconds: float) -> list[Layer]:
        settings = self._session_options(self._job.threads)
        with tempfile.TemporaryDirectory() as folder:
            settings.enable_profiling, settings.profile_file_prefix = True, f"{folder}/profile"
            session = self._open(self._job.model, settings)
            deadline = perf_counter() + seconds
            for done in range(-_WARM_UP_CALLS, _PROFILED_CALLS.stop):
                if done >= _PROFILED_CALLS.start and perf_counter() > deadline:
                    break
                session.run(None, feed)
            return read_layers(Path(session.end_profiling()), _WARM_UP_CALLS)

    def _open(self, model: str, settings: Any) -> Any:
        provider = _PROVIDERS[self._device.kind]
        session = ort.InferenceSession(
            model, settings, providers=[(provider, self._provider_options())], enable_fallback=0
        )
        # A provider that fails to start is only a warning: the session then runs on the CPU.
        if session.get_providers()[0] != provider:
            raise unavailable(f"{provider} did not start, and ONNX Runtime fell back to the CPU")
        return session

    def _provider_options(self) -> dict[str, str]:
        options = {}
        if self._device.kind == "CUDA":
            options["device_id"] = str(self._device.index or 0)
            if self._device.precision:
                options["use_tf32"] = "0"
        for key, value in self._job.options.items():
            if key.startswith(_PROVIDER_OPTION):
                options[key.removeprefix(_PROVIDER_OPTION)] = _as_text(value)
        return options

    def _session_options(self, threads: int) -> Any:
        settings = ort.SessionOptions()
        settings.intra_op_num_threads = threads
        settings.log_severity_level = 3
        if not self._device.is_cpu:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        for key, value in self._job.options.items():
            if "." not in key:
                _set_attribute(settings, key, value)
            elif not key.startswith(_PROVIDER_OPTION):
                settings.add_session_config_entry(key, _as_text(value))
        return settings


def _as_text(value: Option) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _set_attribute(settings: Any, key: str, value: Option) -> None:
    known = [name for name, item in vars(type(settings)).items() if isinstance(item, property)]
    if key not in known:
        raise InputError(f"ONNX Runtime has no session option '{key}'. {suggest(key, known)}")
    members = getattr(type(getattr(settings, key)), "__members__", None)
    if members and value not in members:
        raise InputError(f"'{value}' is no value of {key}. {suggest(str(value), members)}")
    try:
        setattr(settings, key, members[value] if members else value)
    except TypeError:
        wanted = type(getattr(settings, key)).__name__
        raise InputError(f"ONNX Runtime's {key} must be of type {wanted}, not {value!r}.") from None
