"""The ONNX Runtime backend."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import onnxruntime as ort

from inferpace.backends.base import Backend
from inferpace.backends.decoding import CopiedCache, KvCache, step_feed, zeroed_cache
from inferpace.backends.inventory import Inventory
from inferpace.backends.messages import captured_log, gist, missing_library
from inferpace.backends.onnxruntime.caches import HandedBackCache, InPlaceCache
from inferpace.backends.onnxruntime.nvidia import Cuda
from inferpace.backends.onnxruntime.profiler import CPU_PROVIDER, ProfilerTrace
from inferpace.backends.onnxruntime.provider import (
    ERRORS,
    SMALL_MODEL,
    Load,
    ProviderOptions,
    as_text,
)
from inferpace.backends.onnxruntime.providers import PROVIDERS, inventory
from inferpace.backends.sequences import as_tensors
from inferpace.backends.threaded import ThreadedPipeline, pool_threads
from inferpace.backends.types import (
    BackendConfig,
    Call,
    Effective,
    Layer,
    Option,
    Pipeline,
    Settings,
)
from inferpace.cells import Device
from inferpace.errors import CellFailure, InputError, suggest, unavailable
from inferpace.tensors import Tensors

_PROVIDER_OPTION = "provider."
_CHOOSERS = ("device_id", "device_type", "adapterIndex", "powerPreference", "dawnBackendType")
"""The providers' options that choose the hardware."""
_CACHES = ("trt_engine_cache_path", "trt_timing_cache_path", "cache_dir", "ModelCacheDirectory")
_FAILURES: tuple[type[Exception], ...] = (*ERRORS, CellFailure)
_OPTIMISED = "optimised.onnx"
_THREADS = Path("/proc/self/task")
_WARM_UP_CALLS = 2
_PROFILED_CALLS = range(3, 50)
"""Each call adds about a kilobyte per node to the trace."""
_TELLS_PLACEMENT = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")


class OnnxRuntime(Backend):
    """Runs a model in an ONNX Runtime session, on the provider that the device names."""

    errors = ERRORS

    @staticmethod
    def version() -> str:
        return str(ort.__version__)

    @staticmethod
    def devices() -> Inventory:
        return inventory(PROVIDERS)

    def __init__(self, config: BackendConfig) -> None:
        self.config = config
        self._device = device = Device.parse(config.device)
        # Other providers stay asleep: they would load their drivers into this process.
        kinds = [device.kind] if device.kind in PROVIDERS else PROVIDERS
        self._adapter = inventory(kinds).find(device, "ONNX Runtime")
        self._provider = PROVIDERS[device.kind]
        self._is_cpu_provider = self._provider.name == CPU_PROVIDER
        if device.precision not in (None, *self._adapter.precisions):
            raise unavailable(
                f"ONNX Runtime has no {device.precision} mode on {device.hardware}; ask for "
                f"{' or '.join(self._adapter.names())}, or list a converted model as a variant"
            )
        if not self._is_cpu_provider:
            _require_harmless(config.options, device)
        os.environ.update(self._provider.environment(device))
        self._load = Load(config.threads)
        self._session_options()  # To refuse a wrong option now.

    def compile(self) -> None:
        try:
            self._session = self._new_session(self.config)
        except _FAILURES:
            self._require_start()
            raise

    def bind(self, feed: Tensors) -> Call:
        self._feed = feed
        return partial(self._session.run, list(self.config.outputs), feed)

    def infer(self, feed: Tensors) -> Tensors:
        names = list(self.config.outputs)
        return as_tensors(dict(zip(names, self._session.run(names, feed), strict=True)))

    @cached_property
    def kv_cache(self) -> KvCache:
        decoder = self.config.decoder
        assert decoder
        self._feed = step_feed(decoder, np.zeros(1), 0) | zeroed_cache(decoder)
        if not self._provider.memory:
            return CopiedCache(decoder, self.infer)
        kind = InPlaceCache if decoder.is_in_place else HandedBackCache
        return kind(self._session, decoder, (self._provider.memory, self._device.index or 0))

    def effective(self) -> Effective:
        index = self._session.get_provider_options()[self._provider.name].get("device_id")
        shares = {} if self._is_cpu_provider else self._shares()
        return Effective(
            self.version(),
            self._adapter.hardware if index is None else f"{self._device.kind}.{index}",
            precision=None,
            threads=self._pool(),
            adapter=self._adapter.product,
            software=self._adapter.software,
            cpu_share=shares.get(CPU_PROVIDER, 0.0) if shares else None,
            hidden_fallback=self._provider.hides_fallback(),
            settings=self._settings(),
            adapter_memory=self._adapter.memory,
            cuda_share=None if self._provider.name == Cuda.name else shares.get(Cuda.name),
        )

    def device_memory(self) -> int | None:
        return self._provider.memory_in_use(self._device)

    def kernels(self) -> list[str] | None:
        return [layer.op for layer in self._trace(self._feed, seconds=0).layers()]

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        # Other providers' nodes take only the time of joining a queue, or are the whole graph.
        return self._trace(feed, seconds).layers() if self._is_cpu_provider else None

    def cached_compile(self, folder: Path) -> Call | None:
        cached = replace(self.config, model_cache=str(folder))
        if self._is_cpu_provider:
            self._save_optimised(folder)
        elif not self._fill_provider_cache(cached):
            return None
        return partial(self._new_session, cached)

    def pipeline(self) -> Pipeline:
        if not self._provider.concurrent:
            return ThreadedPipeline([self], "one request at a time", self._pool(), self._settings())
        # `run_async` would leave one thread idle, and refuses to work with a single one.
        del self._session
        self._load = Load(self.config.threads, self.config.requests)
        self._session = self._new_session(self.config)
        lanes = [self] * self.config.requests
        return ThreadedPipeline(
            lanes, "threads calling one session", self._pool(), self._settings()
        )

    def _save_optimised(self, folder: Path) -> None:
        if not (whole := folder / "whole").exists():
            saving = self._session_options()
            saving.optimized_model_filepath = str(folder / _OPTIMISED)
            saving.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "optimised.data"
            )
            self._open(self.config, saving)
            whole.touch()

    def _fill_provider_cache(self, cached: BackendConfig) -> bool:
        """False if the provider has no cache, or writes nothing to it."""
        options = self._provider.cache_options(cached)
        if not (place := next((Path(options[key]) for key in _CACHES if key in options), None)):
            return False
        if not any(place.iterdir()):
            self._new_session(cached)
        return any(place.iterdir())

    def _require_start(self) -> None:
        """Refuse the device if its provider fails on every model, and not just on this one."""
        if self._is_cpu_provider:
            return
        small = replace(self.config, model=SMALL_MODEL, driver_cache=None, model_cache=None)
        with captured_log() as log:
            try:
                self._new_session(small)
            except _FAILURES as error:
                cause = missing_library(log()) or gist(error)
                raise unavailable(f"{self._provider.name} did not start: {cause}") from None

    def _pool(self) -> int | None:
        if self._provider.own_threads:
            return None
        return self._session.get_session_options().intra_op_num_threads or self._default_pool

    @cached_property
    def _default_pool(self) -> int | None:
        """The runtime does not tell what it chooses, so a new session's threads are counted."""
        if not _THREADS.is_dir():
            return None
        before = set(_THREADS.iterdir())
        session = ort.InferenceSession(SMALL_MODEL, providers=[CPU_PROVIDER])
        helpers = set(_THREADS.iterdir()) - before
        del session
        return len(helpers) + 1

    def _shares(self) -> dict[str, float]:
        """The share of the nodes that each provider was given."""
        nodes: Counter[str] = Counter()
        if _TELLS_PLACEMENT:
            for part in self._session.get_provider_graph_assignment_info():
                nodes[part.ep_name] += len(part.get_nodes())
        else:
            nodes = self._trace(self._feed, seconds=0).placement()
        if not nodes[self._provider.name]:
            raise unavailable(
                f"ONNX Runtime gave no node of this model to {self._device.hardware}, "
                f"but all to {' and '.join(nodes) or CPU_PROVIDER}"
            )
        return {provider: count / nodes.total() for provider, count in nodes.items()}

    def _trace(self, feed: Tensors, seconds: float) -> ProfilerTrace:
        if self._device.is_cpu:
            return self._trace_in_new_session(feed, seconds)
        del self._session  # An accelerator may have no room for two.
        trace = self._trace_in_new_session(feed, seconds)
        self._session = self._new_session(self.config)
        return trace

    def _trace_in_new_session(self, feed: Tensors, seconds: float) -> ProfilerTrace:
        options = self._session_options()
        with tempfile.TemporaryDirectory() as folder:
            options.enable_profiling = True
            options.profile_file_prefix = f"{folder}/profile"
            session = self._open(self.config, options)
            deadline = perf_counter() + seconds
            for done in range(-_WARM_UP_CALLS, _PROFILED_CALLS.stop):
                if done >= _PROFILED_CALLS.start and perf_counter() > deadline:
                    break
                session.run(None, feed)
            return ProfilerTrace(Path(session.end_profiling()), _WARM_UP_CALLS)

    def _new_session(self, config: BackendConfig) -> Any:
        options = self._session_options()
        if self._is_cpu_provider and config.model_cache:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            config = replace(config, model=str(Path(config.model_cache, _OPTIMISED)))
        return self._open(config, options)

    def _open(self, config: BackendConfig, options: Any) -> Any:
        chain, name = self._chain(), self._provider.name
        chain[name] |= self._provider.cache_options(config)
        if self._plugin:
            options.add_provider_for_devices([self._plugin], chain[name])
        providers = None if self._plugin else list(chain.items())
        session = ort.InferenceSession(config.model, options, providers, enable_fallback=0)
        # A provider that fails to start is only a warning: the session then runs on the next.
        if (first := session.get_providers()[0]) != name:
            raise unavailable(f"ONNX Runtime fell back to {first}")
        return session

    @cached_property
    def _plugin(self) -> Any:
        return self._provider.plugin_device(self._device)

    def _chain(self) -> dict[str, ProviderOptions]:
        chain = self._provider.chain(self._device, self._load)
        for key, value in self.config.options.items():
            if key.startswith(_PROVIDER_OPTION):
                name = key.removeprefix(_PROVIDER_OPTION)
                provider, text = self._provider.option(name, value)
                chain[provider][name] = text
        return chain

    def _session_values(self) -> dict[str, Option]:
        threads = pool_threads(replace(self.config, requests=self._load.requests))
        options = self.config.options
        given = {key: options[key] for key in options if not key.startswith(_PROVIDER_OPTION)}
        return {"intra_op_num_threads": threads or 0, **given}

    def _session_options(self) -> Any:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        if not self._is_cpu_provider:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for key, value in self._session_values().items():
            if "." in key:
                options.add_session_config_entry(key, as_text(value))
            else:
                _set_attribute(options, key, value)
        return options

    def _settings(self) -> Settings:
        """What the session was told, spelled as the suite's options are where they can be."""
        chain, provider = self._chain(), self._provider
        for key in provider.cache_options(self.config):
            chain[provider.name].pop(key, None)  # The run's own cache wins, and ends with the run.
        settings = {"providers": ", ".join(chain)}
        if release := provider.release():
            settings["plug-in"] = release
        settings |= {key: as_text(value) for key, value in self._session_values().items()}
        for name, options in chain.items():
            prefix = _PROVIDER_OPTION if name == provider.name else f"{name}."
            settings |= {prefix + key: value for key, value in options.items()}
        variables = provider.environment(self._device)
        return settings | {f"env.{key}": value for key, value in variables.items()}


def _require_harmless(options: Iterable[str], device: Device) -> None:
    """Refuse the providers' options that would make a figure mean something else."""
    for key in options:
        name = key.rpartition(".")[2]
        if name in _CHOOSERS:
            raise InputError(
                f"ONNX Runtime's {key} could put one device's figures under another's name. "
                f"Remove it, and name the device, as in {device.kind}.1."
            )
        if name in _CACHES:
            raise InputError(
                f"ONNX Runtime's {key} would turn the cold compile into a cached one. "
                "Remove it: a slow compile is cached for the run anyway."
            )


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
