"""The OpenVINO backend, for ONNX and IR files."""

from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import openvino as ov
from openvino import frontend

from inferpace.backends.base import Backend
from inferpace.backends.decoding import KvCache
from inferpace.backends.inventory import Adapter, Inventory
from inferpace.backends.openvino import devices
from inferpace.backends.openvino.caches import CACHE_PRECISION, AlternatingCache, StatefulCache
from inferpace.backends.openvino.ports import by_port, outputs_of
from inferpace.backends.openvino.queue import Queue
from inferpace.backends.types import BackendConfig, Call, Effective, Layer, Pipeline, Settings
from inferpace.cells import Device, Precision
from inferpace.errors import InputError, suggest, unavailable
from inferpace.tensors import Tensors

_NO_WORK = ("Input", "Output", "Const", "Result")
_PROFILED_STRETCHES = 3
_UNLISTED_OPTION = "LP_TRANSFORMS_MODE"


class OpenVino(Backend):
    """Runs a model with OpenVINO on a CPU, or on Intel's GPU or NPU."""

    errors = (
        RuntimeError,
        frontend.GeneralFailure,
        frontend.InitializationFailure,
        frontend.NotImplementedFailure,
        frontend.OpConversionFailure,
        frontend.OpValidationFailure,
    )

    @staticmethod
    def version() -> str:
        return str(ov.get_version()).partition("-")[0]

    @staticmethod
    def devices() -> Inventory:
        return devices.inventory(ov.Core())

    def __init__(self, config: BackendConfig) -> None:
        self.config = config
        self._device = device = Device.parse(config.device)
        self._core = ov.Core()
        self._adapters = devices.adapters_for(self._core, device)
        self._target = ",".join(adapter.hardware for adapter in self._adapters)
        if device.is_virtual:
            self._target = f"{device.kind}:{self._target}" if device.members else device.kind
        self._known = {
            adapter.hardware: list(
                self._core.get_property(adapter.hardware, "SUPPORTED_PROPERTIES")
            )
            for adapter in self._adapters
        }
        self._options = {key.upper(): value for key, value in config.options.items()}
        self._check_options()

    def read(self) -> bool:
        self._model = self._core.read_model(self.config.model)
        self.is_stateful = bool(self._model.get_sinks())
        return True

    def reshape(self) -> bool:
        self._reshaped = self._fix_shapes(self._model)
        return self._reshaped

    def compile(self) -> None:
        # The cache knows a file and a model that was read from it by different keys.
        is_by_path = self.config.model_cache and not self._reshaped
        model = self.config.model if is_by_path else self._model
        self._compiled = self._compile(self._core, model, self._properties())
        self._request = self._compiled.create_infer_request()
        del self._model

    def bind(self, feed: Tensors) -> Call:
        # Like the other runtimes, read the inputs in place and hand back copies of the outputs.
        return partial(self._request.infer, by_port(self._compiled, feed), share_inputs=True)

    def infer(self, feed: Tensors) -> Tensors:
        self.bind(feed)()
        return outputs_of(self._compiled, self._request, self.config)

    def reset(self) -> None:
        if self.is_stateful:
            self._request.reset_state()

    @cached_property
    def kv_cache(self) -> KvCache:
        assert self.config.decoder
        if self.is_stateful:
            return StatefulCache(self._compiled, self._request)
        return AlternatingCache(self._compiled, self._request, self.config.decoder)

    def own_time(self) -> float | None:
        return float(self._request.latency) / 1e3

    def effective(self) -> Effective:
        names = devices.execution_devices(self._compiled)
        hardware = list(map(Device.parse, names))
        used = [one for one in self._adapters if any(map(one.device.is_same_hardware, hardware))]
        if len(used) != len(names):
            raise unavailable(f"OpenVINO ran on {','.join(names)} instead of {self._target}")
        precision = self._precision()
        if self._device.precision not in (None, precision):
            raise unavailable(
                f"OpenVINO computes this model in {precision} on this {self._target} "
                f"when asked for {self._device.precision}"
            )
        cards = [adapter for adapter in used if not adapter.device.is_cpu]
        return Effective(
            self.version(),
            ",".join(names),
            precision,
            devices.count_of(self._compiled, "INFERENCE_NUM_THREADS"),
            emulated=not any(precision in adapter.precisions for adapter in used),
            adapter=cards[0].product if cards else None,
            cpu_share=self._cpu_share() if cards == used else None,
            settings={"device": self._target} | self._properties(),
            adapter_memory=cards[0].memory if len(cards) == 1 else None,
        )

    def device_memory(self) -> int | None:
        if self._device.is_virtual:
            return None
        return devices.memory_in_use(self._core, self._adapters[0])

    def kernels(self) -> list[str] | None:
        if self._is_opaque:
            return None
        layers = [op.get_rt_info() for op in self._compiled.get_runtime_model().get_ordered_ops()]
        return [
            f"{kind} {layer['primitiveType'].astype(str)}"
            for layer in layers
            if (kind := layer["layerType"].astype(str)) not in _NO_WORK
        ]

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        properties = self._properties() | {"PERF_COUNT": "YES"}
        compiled = self._compile(self._core, self._read(self._core), properties)
        request = compiled.create_infer_request()
        call = partial(request.infer, by_port(compiled, feed), share_inputs=True)
        # The counters are means over all calls so far, in whole microseconds. Doubling the number
        # of calls between two readings gives the mean of the new ones with little rounding.
        means: list[dict[str, float]] = []
        calls, deadline = 0, perf_counter() + seconds / 2
        while len(means) <= _PROFILED_STRETCHES or perf_counter() < deadline:
            more = max(1, calls)
            for _ in range(more):
                if self.is_stateful:
                    request.reset_state()
                call()
            calls += more
            ran = [node for node in request.profiling_info if node.status.name == "EXECUTED"]
            means.append({node.node_name: node.real_time.total_seconds() for node in ran})
        stretches = list(pairwise(means))[-_PROFILED_STRETCHES:]

        def layer(node: Any) -> Layer:
            name = node.node_name
            times = [2 * after.get(name, 0) - before.get(name, 0) for before, after in stretches]
            return Layer(name, node.node_type, max(0.0, median(times)), node.exec_type)

        return [layer(node) for node in ran] or None

    def cached_compile(self, folder: Path) -> Call | None:
        def compile_with(core: Any) -> Any:
            # Given a path, OpenVINO skips the reading too, but cannot fix dynamic shapes.
            model = self._read(core) if self._reshaped else self.config.model
            compiled = self._compile(core, model, self._properties() | {"CACHE_DIR": str(folder)})
            request = compiled.create_infer_request()
            return request if compiled.get_property("LOADED_FROM_CACHE") else None

        if not any(folder.iterdir()):
            compile_with(self._core)
        return partial(compile_with, self._fresh_core())

    def pipeline(self) -> Pipeline:
        del self._request, self._compiled
        properties = self._properties(self.config.requests)
        self._compiled = self._compile(self._core, self._read(self._core), properties)
        self.effective()
        settings = {"device": self._target} | properties
        return Queue(self._compiled, self.config, settings, is_stateful=self.is_stateful)

    @property
    def _is_opaque(self) -> bool:
        """An NPU's compiled model does not show its layers."""
        return any(name.startswith("NPU") for name in devices.execution_devices(self._compiled))

    def _compile(self, core: Any, model: Any, properties: Settings) -> Any:
        cache = {"CACHE_DIR": self.config.model_cache} if self.config.model_cache else {}
        return core.compile_model(model, self._target, cache | properties)

    def _cpu_share(self) -> float | None:
        if not (kernels := self.kernels()):
            return None
        share = sum(map(devices.runs_on_host, kernels)) / len(kernels)
        if share == 1:
            raise unavailable(f"OpenVINO ran the whole model on the CPU, not on {self._target}")
        return share

    def _fresh_core(self) -> Any:
        core = ov.Core()
        for hardware in self._known:
            core.get_property(hardware, "SUPPORTED_PROPERTIES")  # Loads the device's plug-in.
        return core

    def _read(self, core: Any) -> Any:
        model = core.read_model(self.config.model)
        self._fix_shapes(model)
        return model

    def _fix_shapes(self, model: Any) -> bool:
        if self.config.decoder:
            return False  # Its shapes change with each token.
        dynamic = {
            index: ov.PartialShape(shape)
            for index, shape in by_port(model, self.config.shapes).items()
            if model.input(index).get_partial_shape().is_dynamic
        }
        if dynamic:
            model.reshape(dynamic)
        return bool(dynamic)

    def _properties(self, requests: int | None = None) -> Settings:
        """What the model is compiled with: for latency, or for so many requests in flight."""
        each = {one.hardware: self._properties_of(one, requests) for one in self._adapters}
        if not self._device.is_virtual:
            return each[self._target]
        lists = (",".join(f"{key}:{value}" for key, value in own.items()) for own in each.values())
        nested = ",".join(f"{name}:{{{text}}}" for name, text in zip(each, lists, strict=True))
        # Or AUTO would begin on the CPU, and change its device in the middle of a measurement.
        fixed = {"ENABLE_STARTUP_FALLBACK": "NO"} if self._device.kind == "AUTO" else {}
        return {"DEVICE_PROPERTIES": f"{{{nested}}}"} | fixed

    def _properties_of(self, adapter: Adapter, requests: int | None) -> Settings:
        threads, known = self.config.threads, self._known[adapter.hardware]
        properties = {"PERFORMANCE_HINT": "THROUGHPUT" if requests else "LATENCY"}
        if threads:
            properties["INFERENCE_NUM_THREADS"] = str(threads)
        if self._device.precision:
            # Left alone, OpenVINO picks bf16 or f16 wherever the hardware has them, and even
            # under f32 it quantises the activations that meet 8-bit weights.
            properties["INFERENCE_PRECISION_HINT"] = self._device.precision.value
            properties["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
        if self.is_stateful:
            # Left alone, it rounds a decoder's cache to 8 bits, whatever it computes in.
            usual = self._core.get_property(adapter.hardware, "INFERENCE_PRECISION_HINT")
            properties[CACHE_PRECISION] = self._device.precision or usual.get_type_name()
        if requests and threads and adapter.device.is_cpu:
            properties["NUM_STREAMS"] = str(min(requests, threads))
        elif requests:
            properties["PERFORMANCE_HINT_NUM_REQUESTS"] = str(requests)
        properties["NPU_BYPASS_UMD_CACHING"] = "YES"  # The driver's cache would outlast the run.
        ours = {key: value for key, value in properties.items() if key in known}
        if requests and adapter.device.kind == "GPU":
            # Or it would gather the requests into batches, and wait a second for each last one.
            ours["ALLOW_AUTO_BATCHING"] = "NO"
        given = (key for key in self._options if key in (*known, _UNLISTED_OPTION))
        return ours | {key: _as_text(self._options[key]) for key in given}

    def _check_options(self) -> None:
        for key, value in self._options.items():
            if key == "CACHE_DIR":
                raise InputError(
                    "OpenVINO's CACHE_DIR would turn the cold compile into a cached one. "
                    "Remove it: `compile_cached` is measured anyway."
                )
            takers = [
                name for name, known in self._known.items() if key in (*known, _UNLISTED_OPTION)
            ]
            if not takers:
                choices = dict.fromkeys(one for known in self._known.values() for one in known)
                raise InputError(
                    f"OpenVINO's {self._target} has no option '{key}'. {suggest(key, choices)} An "
                    'option of another device belongs in a table such as [options."openvino/NPU"].'
                )
            try:
                self._fresh_core().set_property(takers[0], {key: _as_text(value)})
            except RuntimeError:
                raise InputError(
                    f"OpenVINO refuses {key} = {value!r}. Give a value from its documentation."
                ) from None

    def _precision(self) -> str:
        if not (hints := devices.read_back(self._compiled, "INFERENCE_PRECISION_HINT")):
            raise unavailable(f"OpenVINO does not tell its precision on {self._target}")
        lower = (str(one.get_type_name()) for one in hints if one != ov.Type.f32)
        hint = next(lower, Precision.F32.value)
        if hint == Precision.F32 or self._is_opaque:
            return hint
        # A lower hint is only a permission, and ACCURACY mode gives none: ask the layers.
        layers = self._compiled.get_runtime_model().get_ops()
        used = {layer.get_rt_info()["runtimePrecision"].astype(str).lower() for layer in layers}
        return hint if hint in used else Precision.F32.value


def _as_text(value: object) -> str:
    return ("YES" if value else "NO") if isinstance(value, bool) else str(value)
