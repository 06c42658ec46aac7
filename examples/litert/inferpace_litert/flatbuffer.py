"""Reading and rewriting .tflite files, by the schema that LiteRT ships."""

import struct
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import BuiltinOperator as Op
from ai_edge_litert.schema_py_generated import Model, ModelT, TensorType

from inferpace.cells import Precision
from inferpace.errors import InputError, unsupported
from inferpace.models.graph import Graph, Rewrite, TensorSpec
from inferpace.tensors import Array

_DTYPES = {
    number: np.dtype(name.lower())
    for name, number in vars(TensorType).items()
    if name.lower() in np.sctypeDict and np.dtype(name.lower()).kind in "biuf"
}
_HALVES = {TensorType.FLOAT16: Precision.F16, TensorType.BFLOAT16: Precision.BF16}
_PRODUCTS = {
    Op.CONV_2D,
    Op.DEPTHWISE_CONV_2D,
    Op.TRANSPOSE_CONV,
    Op.FULLY_CONNECTED,
    Op.BATCH_MATMUL,
}
_UNREPEATABLE = {Op.ASSIGN_VARIABLE, Op.RANDOM_UNIFORM, Op.RANDOM_STANDARD_NORMAL, Op.MULTINOMIAL}


def inspect(path: Path, preferred_names: Collection[str]) -> Graph:
    """The file's inputs, outputs and precision."""
    try:
        return _graph(path, _parse(bytearray(path.read_bytes())), preferred_names)
    except (struct.error, AttributeError, IndexError, TypeError, ValueError):
        # The flatbuffer reader checks nothing, so damage shows as one of these.
        raise InputError(
            f"{path} is damaged, or is no TFLite model. Download or export it again."
        ) from None


def rewrite_weights(path: Path, rewrite: Rewrite, folder: Path) -> Path:
    """A copy of the model with other FP32 weights in its convolutions and matrix products."""
    model = _parse(content := bytearray(path.read_bytes()))
    factors = [t for code, inputs, _ in _nodes(model) if code in _PRODUCTS for t in inputs]
    for index in sorted({t.buffer for t in factors if t.type == TensorType.FLOAT32}):
        weights = model.buffers[index].data.view(np.float32)
        weights[:] = rewrite(weights)
    (copy := folder / path.name).write_bytes(content)
    return copy


def allows_fp16(path: Path) -> bool:
    """Whether the file has the entry on which XNNPACK computes in FP16, if the CPU can."""
    model = _parse(bytearray(path.read_bytes()))
    entries = {one.name: bytes(model.buffers[one.buffer].data) for one in model.metadata or ()}
    return b"accfp16" in entries.get(b"reduced_precision_support", b"")


def _parse(content: bytearray) -> Any:
    """The model, with the data of every buffer as a view of `content`."""
    if not Model.ModelBufferHasIdentifier(content, 0):
        raise ValueError("no TFLite identifier")
    model = ModelT.InitFromPackedBuf(content)
    for buffer in model.buffers:
        if buffer.data is None:  # It is empty, or lies behind the flatbuffer as in large files.
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
    return model


def _graph(path: Path, model: Any, preferred: Collection[str]) -> Graph:
    main, signatures, nodes = model.subgraphs[0], model.signatureDefs or [], _nodes(model)
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors or ()]
    if len(signatures) > 1 or any(one.subgraphIndex for one in signatures):
        raise unsupported(f"{path.name} has several entry points; export the one to be measured")
    if any(t.isVariable for t in tensors) or any(code in _UNREPEATABLE for code, _, _ in nodes):
        raise unsupported(f"{path.name} keeps state or draws random numbers, so its calls differ")
    inputs = _ports(main, main.inputs, [p for s in signatures for p in s.inputs or ()], preferred)
    outputs = _ports(main, main.outputs, [p for s in signatures for p in s.outputs], preferred)
    quantised = any(map(_is_quantised, tensors))
    # FP16 weights are unpacked and widened before anything is computed with them.
    computed = [t for code, _, results in nodes if code != Op.DENSIFY for t in results]
    return Graph(
        files=(path,),
        inputs={port.name: port for port in inputs},
        outputs={port.name: len(port.shape) if port.shape else None for port in outputs},
        output_types={port.name: port.dtype.name for port in outputs},
        precision=Precision.INT8 if quantised else _coarsest(tensors),
        arithmetic=Precision.INT8 if quantised else _coarsest(computed),
    )


def _ports(
    graph: Any, indices: Array | None, signature: list[Any], preferred: Collection[str]
) -> list[TensorSpec]:
    """Named as in the signature (`x`), unless the tensors' (`serving_default_x:0`) suit better."""
    own = [(graph.tensors[index].name.decode(), index) for index in _listed(indices)]
    signed = [(port.name.decode(), port.tensorIndex) for port in signature] or own
    named = max(signed, own, key=lambda ports: sum(name in preferred for name, _ in ports))
    if len(dict(named)) < len(set(named)):
        raise unsupported("two of its inputs or outputs have the same name")
    return [_port(name, graph.tensors[index]) for name, index in named]


def _port(name: str, tensor: Any) -> TensorSpec:
    if tensor.type not in _DTYPES:
        raise unsupported(f"inferpace cannot handle the type of '{name}'")
    # `shape` has a 1 where a size is dynamic. Only `shapeSignature` tells the two apart.
    sizes = _listed(tensor.shapeSignature) or _listed(tensor.shape)
    return TensorSpec(name, _DTYPES[tensor.type], tuple("?" if n < 0 else n for n in sizes))


def _nodes(model: Any) -> list[tuple[int, list[Any], list[Any]]]:
    """Each operator's code, input tensors and output tensors."""
    codes = [max(one.builtinCode, one.deprecatedBuiltinCode) for one in model.operatorCodes or ()]
    return [
        (
            codes[node.opcodeIndex],
            [graph.tensors[index] for index in _listed(node.inputs) if index >= 0],
            [graph.tensors[index] for index in _listed(node.outputs)],
        )
        for graph in model.subgraphs
        for node in graph.operators or ()
    ]


def _is_quantised(tensor: Any) -> bool:
    steps = tensor.quantization
    has_steps = steps and (_listed(steps.scale) or steps.details)
    return bool(has_steps) and tensor.type not in (TensorType.FLOAT32, *_HALVES)


def _coarsest(tensors: Iterable[Any]) -> Precision:
    return Precision.coarsest(*(_HALVES.get(tensor.type, Precision.F32) for tensor in tensors))


def _listed(vector: Array | None) -> list[Any]:
    return [] if vector is None else list(vector.tolist())
