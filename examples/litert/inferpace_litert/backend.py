"""LiteRT's interpreter on the CPU. Only a worker imports this file."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import ai_edge_litert
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from inferpace.backends import Backend, BackendConfig, Effective, ThreadedPipeline
from inferpace.cells import Device
from inferpace.errors import InputError, suggest, unsupported
from inferpace.tensors import Tensors
from inferpace_litert.flatbuffer import allows_fp16


class LiteRT(Backend):
    # ValueError is for a file or tensor that it refuses, RuntimeError for an operator or a shape.
    errors = (ValueError, RuntimeError)

    @staticmethod
    def version() -> str:
        return str(ai_edge_litert.__version__)

    def __init__(self, config: BackendConfig) -> None:
        others = dict(config.options)
        self._resolver = name = str(others.pop("op_resolver", "AUTO"))
        if others:
            raise InputError(f"LiteRT has no option '{min(others)}', only op_resolver.")
        if name not in (known := OpResolverType.__members__):
            raise InputError(f"'{name}' is no value of op_resolver. {suggest(name, known)}")
        super().__init__(replace(config, options={}))

    def compile(self) -> None:
        self._interpreter = interpreter = Interpreter(
            self.config.model,
            num_threads=self.config.threads,
            experimental_op_resolver_type=OpResolverType[self._resolver],
        )
        inputs, outputs = _signature(interpreter)
        self._inputs = _indices(self.config.shapes, inputs, interpreter.get_input_details())
        self._outputs = _indices(self.config.outputs, outputs, interpreter.get_output_details())
        self._shapes: list[tuple[int, ...]] | None = None
        shapes = [tuple(self.config.shapes[name]) for name in self._inputs]
        # Where the samples differ in shape, only the first call tells what to allocate.
        if not any(-1 in shape for shape in shapes):
            self._allocate(shapes)

    def infer(self, feed: Tensors) -> Tensors:
        if (shapes := [feed[name].shape for name in self._inputs]) != self._shapes:
            self._allocate(shapes)
        for name, index in self._inputs.items():
            self._interpreter.set_tensor(index, feed[name])
        self._interpreter.invoke()
        # `get_tensor` copies. `tensor` would give a view that the next call overwrites.
        return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}

    def effective(self) -> Effective:
        must_be_fp32 = Device.parse(self.config.device).precision is not None
        uses_xnnpack = self._resolver in ("AUTO", "BUILTIN")
        if must_be_fp32 and uses_xnnpack and allows_fp16(Path(self.config.model)):
            raise unsupported(
                "this file lets XNNPACK compute in FP16, and LiteRT does not tell whether it does; "
                "ask for the device CPU-auto"
            )
        # The interpreter reports neither its precision nor its threads.
        settings = {"op_resolver": self._resolver, "num_threads": str(self.config.threads)}
        return Effective(self.version(), "CPU", precision=None, threads=None, settings=settings)

    def pipeline(self) -> ThreadedPipeline:
        # `invoke` releases the GIL, but an interpreter has only one set of tensors.
        del self._interpreter
        threads = self.config.threads and max(1, self.config.threads // self.config.requests)
        config = replace(self.config, threads=threads, options={"op_resolver": self._resolver})
        lanes = [LiteRT(config) for _ in range(config.requests)]
        for lane in lanes:
            lane.compile()
        settings = lanes[0].effective().settings
        return ThreadedPipeline(lanes, "one interpreter for each thread", None, settings)

    def _allocate(self, shapes: list[tuple[int, ...]]) -> None:
        for index, shape in zip(self._inputs.values(), shapes, strict=True):
            self._interpreter.resize_tensor_input(index, shape, strict=True)
        self._interpreter.allocate_tensors()
        self._shapes = shapes


def _signature(interpreter: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and the outputs by their names in the signature, if the file has one."""
    if not interpreter.get_signature_list():
        return {}, {}
    runner = interpreter.get_signature_runner()  # While it lives, `invoke` refuses to work.
    return runner.get_input_details(), runner.get_output_details()


def _indices(names: Collection[str], signature: dict[str, Any], tensors: Any) -> dict[str, int]:
    """The tensor for each name. The format took all the names from one of these two sources."""
    by_name = {tensor["name"]: tensor for tensor in tensors}
    found = signature if signature.keys() == set(names) else by_name
    return {name: found[name]["index"] for name in names}
