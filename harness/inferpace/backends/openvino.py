"""The OpenVINO backend, for ONNX and IR files."""

from collections.abc import Collection, Sequence
from functools import cached_property, partial
from itertools import cycle, pairwise
from pathlib import Path
from statistics import median
from time import perf_counter, perf_counter_ns
from typing import Any

import openvino as ov
from openvino import frontend

from inferpace.backends.base import Backend
from inferpace.backends.decoding import KvCache
from inferpace.backends.inventory import Adapter, Inventory
from inferpace.backends.openvino_caches import CACHE_PRECISION, AlternatingCache, StatefulCache
from inferpace.backends.types import (
    BackendConfig,
    Call,
    Concurrency,
    Effective,
    Layer,
    Pipeline,
    Settings,
    Span,
)
from inferpace.cells import Device, Precision
from inferpace.errors import InputError, suggest, unavailable
from inferpace.tensors import Tensors

_CAPABILITIES = {Precision.F32: "FP32", Precision.F16: "FP16", Precision.BF16: "BF16"}
_NEEDS = {
    "GPU": "it needs an Intel GPU and Intel's OpenCL driver (intel-opencl-icd)",
    "NPU": "it needs an Intel NPU, its driver and Level Zero",
}
_NO_WORK = ("Input", "Output", "Const", "Result")
_CPU_KERNEL = "cpu_impl"
"""In the names of the kernels that the GPU plug-in runs on the host."""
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
        return _inventory(ov.Core())

    def __init__(self, config: BackendConfig) -> None:
        self.config = config
        self._device = device = Device.parse(config.device)
        self._core = ov.Core()
        self._adapter = _inventory(self._core).find(device, "OpenVINO")
        self._target = self._adapter.hardware
        if device.precision is Precision.F32 and Precision.F32 not in self._adapter.precisions:
            raise unavailable(
                f"this {self._target} has no FP32; ask for {' or '.join(self._adapter.names())}"
            )
        self._known = list(self._core.get_property(self._target, "SUPPORTED_PROPERTIES"))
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
        self._compiled = self._core.compile_model(self._model, self._target, self._properties())
        self._request = self._compiled.create_infer_request()
        del self._model

    def bind(self, feed: Tensors) -> Call:
        # Like the other runtimes, read the inputs in place and hand back copies of the outputs.
        return partial(self._request.infer, by_port(self._compiled, feed), share_inputs=True)

    def infer(self, feed: Tensors) -> Tensors:
        self.bind(feed)()
        return _outputs(self._compiled, self._request, self.config)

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
        used = self._compiled.get_property("EXECUTION_DEVICES")
        device = used if isinstance(used, str) else ",".join(used)
        if _numbered(device) != _numbered(self._target):
            raise unavailable(f"OpenVINO ran on {device} instead of {self._target}")
        precision = self._precision()
        if self._device.precision not in (None, precision):
            raise unavailable(
                f"OpenVINO computes this model in {precision} on this {self._target} "
                f"when asked for {self._device.precision}"
            )
        on_cpu = self._device.is_cpu
        return Effective(
            self.version(),
            device,
            precision,
            _int_property(self._compiled, "INFERENCE_NUM_THREADS"),
            emulated=precision not in self._adapter.precisions,
            adapter=None if on_cpu else self._adapter.product,
            cpu_share=None if on_cpu else self._cpu_share(),
            settings={"device": self._target} | self._properties(),
        )

    def kernels(self) -> list[str] | None:
        if self._device.kind == "NPU":
            return None
        layers = [op.get_rt_info() for op in self._compiled.get_runtime_model().get_ordered_ops()]
        return [
            f"{kind} {layer['primitiveType'].astype(str)}"
            for layer in layers
            if (kind := layer["layerType"].astype(str)) not in _NO_WORK
        ]

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        properties = self._properties() | {"PERF_COUNT": "YES"}
        compiled = self._core.compile_model(self._read(self._core), self._target, properties)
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
            properties = self._properties() | {"CACHE_DIR": str(folder)}
            compiled = core.compile_model(model, self._target, properties)
            request = compiled.create_infer_request()
            return request if compiled.get_property("LOADED_FROM_CACHE") else None

        if not any(folder.iterdir()):
            compile_with(self._core)
        return partial(compile_with, self._fresh_core())

    def pipeline(self) -> Pipeline:
        del self._request, self._compiled
        requests = self.config.requests
        tuning = {"PERFORMANCE_HINT": "THROUGHPUT"}
        if self._device.is_cpu:
            tuning["NUM_STREAMS"] = str(min(requests, self.config.threads))
        else:
            tuning["PERFORMANCE_HINT_NUM_REQUESTS"] = str(requests)
        properties = self._properties(**tuning)
        if self._device.kind == "GPU":
            # Or it would gather the requests into batches, and wait a second for each last one.
            properties = {"ALLOW_AUTO_BATCHING": "NO"} | properties
        self._compiled = self._core.compile_model(self._read(self._core), self._target, properties)
        self.effective()
        settings = {"device": self._target} | properties
        return _Queue(self._compiled, self.config, settings, is_stateful=self.is_stateful)

    def _cpu_share(self) -> float | None:
        if not (kernels := self.kernels()):
            return None
        share = sum(_CPU_KERNEL in kernel for kernel in kernels) / len(kernels)
        if share == 1:
            raise unavailable(f"OpenVINO ran the whole model on the CPU, not on {self._target}")
        return share

    def _fresh_core(self) -> Any:
        core = ov.Core()
        core.get_property(self._target, "SUPPORTED_PROPERTIES")  # Loads the device's plug-in.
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

    def _properties(self, **tuning: str) -> dict[str, str]:
        properties = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": str(self.config.threads),
        }
        if self._device.precision:
            # Left alone, OpenVINO picks bf16 or f16 wherever the hardware has them, and even
            # under f32 it quantises the activations that meet 8-bit weights.
            properties["INFERENCE_PRECISION_HINT"] = self._device.precision.value
            properties["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
        if self.is_stateful:
            # Left alone, it rounds a decoder's cache to 8 bits, whatever it computes in.
            usual = self._core.get_property(self._target, "INFERENCE_PRECISION_HINT")
            properties[CACHE_PRECISION] = self._device.precision or usual.get_type_name()
        ours = {key: value for key, value in (properties | tuning).items() if key in self._known}
        return ours | {key: _as_text(value) for key, value in self._options.items()}

    def _check_options(self) -> None:
        for key, value in self._options.items():
            if key == "CACHE_DIR":
                raise InputError(
                    "OpenVINO's CACHE_DIR would turn the cold compile into a cached one. "
                    "Remove it: `compile_cached` is measured anyway."
                )
            if key not in (*self._known, _UNLISTED_OPTION):
                raise InputError(
                    f"OpenVINO's {self._target} has no option '{key}'. {suggest(key, self._known)}"
                )
            try:
                self._fresh_core().set_property(self._target, {key: _as_text(value)})
            except RuntimeError:
                raise InputError(
                    f"OpenVINO refuses {key} = {value!r}. Give a value from its documentation."
                ) from None

    def _precision(self) -> str:
        hint = str(self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())
        # An NPU's compiled model is opaque, and it has one precision only.
        if hint == Precision.F32 or self._device.kind == "NPU":
            return hint
        # A lower hint is only a permission, and ACCURACY mode gives none: ask the layers.
        layers = self._compiled.get_runtime_model().get_ops()
        used = {layer.get_rt_info()["runtimePrecision"].astype(str).lower() for layer in layers}
        return hint if hint in used else Precision.F32.value


class _Queue:
    """A pipeline on OpenVINO's AsyncInferQueue."""

    def __init__(
        self, compiled: Any, config: BackendConfig, settings: Settings, *, is_stateful: bool
    ) -> None:
        self._compiled, self._config, self._is_stateful = compiled, config, is_stateful
        self._queue = ov.AsyncInferQueue(compiled, config.requests)
        self.concurrency = Concurrency(
            "AsyncInferQueue",
            requests=len(self._queue),
            threads=_int_property(compiled, "INFERENCE_NUM_THREADS"),
            streams=_int_property(compiled, "NUM_STREAMS"),
            settings=settings,
        )

    def saturate(self, feeds: Sequence[Tensors], seconds: float, waves: int) -> list[Span]:
        # No Python callback: one cost a model of 0.3 ms a seventh of its throughput.
        queue, inputs = self._queue, cycle([by_port(self._compiled, feed) for feed in feeds])
        spans: list[Span] = []
        in_flight: dict[int, int] = {}
        deadline = perf_counter_ns() + seconds * 1e9
        remaining = waves * len(queue)
        while remaining > 0 or perf_counter_ns() < deadline:
            free, now = queue.get_idle_request_id(), perf_counter_ns()
            if start := in_flight.pop(free, None):
                spans.append((start, now))
            if self._is_stateful:
                queue[free].reset_state()
                now = perf_counter_ns()
            # A request goes on reading the arrays that it was given.
            has_them = start and len(feeds) == 1
            queue.start_async(None if has_them else next(inputs), share_inputs=True)
            in_flight[free] = now
            remaining -= 1
        for number, start in in_flight.items():
            queue[number].wait()
            spans.append((start, perf_counter_ns()))
        queue.wait_all()
        return spans

    def infer_all(self, feeds: Sequence[Tensors]) -> list[Tensors]:
        queue = self._queue
        results: dict[int, Tensors] = {}
        in_flight: dict[int, int] = {}
        for index, feed in enumerate(feeds):
            if (free := queue.get_idle_request_id()) in in_flight:
                results[in_flight[free]] = _outputs(self._compiled, queue[free], self._config)
            if self._is_stateful:
                queue[free].reset_state()
            queue.start_async(by_port(self._compiled, feed), share_inputs=True)
            in_flight[free] = index
        queue.wait_all()
        for number, index in in_flight.items():
            results[index] = _outputs(self._compiled, queue[number], self._config)
        return [results[index] for index in range(len(feeds))]


def _inventory(core: Any) -> Inventory:
    def adapter(name: str) -> Adapter:
        native = core.get_property(name, "OPTIMIZATION_CAPABILITIES")
        precisions = tuple(precision for precision, key in _CAPABILITIES.items() if key in native)
        return Adapter(name, str(core.get_property(name, "FULL_DEVICE_NAME")).strip(), precisions)

    adapters = [adapter(name) for name in core.available_devices]
    kinds = {each.device.kind for each in adapters}
    return Inventory(adapters, {kind: need for kind, need in _NEEDS.items() if kind not in kinds})


def port_positions(ports: Sequence[Any], names: Collection[str]) -> dict[str, int]:
    """The index of the port that each name means.

    Unused inputs have no port, IR ports may have no name, and an input that reaches an output
    through a Dropout alone takes that output's name.
    """
    named = {name: index for index, port in enumerate(ports) for name in port.get_names()}
    return {
        name: named.get(name, place)
        for place, name in enumerate(names)
        if name in named or (place < len(ports) and ports[place].get_names().isdisjoint(names))
    }


def by_port(model: Any, by_name: dict[str, Any]) -> dict[int, Any]:
    """The same values by the index of their input."""
    return {index: by_name[name] for name, index in port_positions(model.inputs, by_name).items()}


def _outputs(compiled: Any, request: Any, config: BackendConfig) -> Tensors:
    positions = port_positions(compiled.outputs, config.outputs)
    return {name: request.get_output_tensor(index).data.copy() for name, index in positions.items()}


def _numbered(device: str) -> str:
    return device if "." in device else f"{device}.0"


def _int_property(compiled: Any, key: str) -> int | None:
    if key not in compiled.get_property("SUPPORTED_PROPERTIES"):
        return None
    return int(compiled.get_property(key))


def _as_text(value: object) -> str:
    return ("YES" if value else "NO") if isinstance(value, bool) else str(value)
