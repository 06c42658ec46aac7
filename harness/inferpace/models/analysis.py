"""What a model's operations show: how it uses its inputs, its precision, and its selections."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from inferpace.models.dataflow import ARITHMETIC, Dataflow, Operation, Stored, Use
from inferpace.models.graph import Selection, TensorSpec

PRODUCTS = {"Conv", "ConvTranspose", "FusedConv", "MatMul", "FusedMatMul", "Gemm", "Einsum"}
PRODUCTS |= {"LSTM", "GRU", "RNN", "Attention"}
QUANTISED = (
    *("QuantizeLinear", "DynamicQuantize", "MatMulIntegerToFloat"),
    *("QLinear", "QGemm", "QAttention", "QMoE", "QEmbed"),
    *("MatMulNBits", "MatMulBnb4", "MatMulFpQ4", "GatherBlockQuantized"),
)
"""The starts of the operators that round to a few bits, or that hold weights which were."""

_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
"""Alone these are exact. It is the conversion before them that loses digits."""
_FEW_BITS = ("int8", "uint8", "int4", "uint4", "int2", "uint2", "nf4", "float8", "float4")
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_STEPPING = ("Floor", "Ceil", "Round", "Sign", "Greater", "Less", "Threshold", "Hardmax", "NonMax")
_LOOKUPS = {"Gather": 1, "GatherElements": 1, "GatherBlockQuantized": 1}
_EMBEDDING_TABLES = {0: 2, 1: 4, 8: 3}
"""For each input of EmbedLayerNormalization that holds ids, the input that holds their table."""
_COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_LENGTHS = {"LSTM": 4, "GRU": 4, "RNN": 4, "ReverseSequence": 1}
_SIZING = {"Range": 0, "ConstantOfShape": 0} | dict.fromkeys(
    ["Resize", "Upsample", "Reshape", "Expand", "Tile", "TopK", "Slice", "Split"], 1
)
"""By operator, the first of the inputs whose values decide the size of its result."""
_LARGEST_SAFE_WEIGHT = 64
"""Two products of such a weight and a byte always add up within 16 bits."""


def with_its_uses(port: TensorSpec, flow: Dataflow, value: str) -> TensorSpec:
    """An input with what the graph does with it. `value` is its name in the dataflow."""

    def computes(use: Use) -> bool:
        return use.moves_values or use.kind in ARITHMETIC

    moved = list(flow.uses([value], lambda use: use.moves_values))
    # A large float input is data, whatever is worked out from it.
    is_data = port.dtype.kind == "f" and not port.is_small
    computed = moved if is_data else list(flow.uses([value], computes))
    tables = [size for use in moved for size in _indexed_sizes(use, flow)]
    # After arithmetic, as for frames that are subsampled, it counts other positions than those.
    limits = [s if use in moved else "?" for use in computed for s in _counted_positions(use, flow)]
    as_integer = flow.uses([value], lambda use: computes(use) and not use.operation.makes_floats)
    return replace(
        port,
        table_rows=min((size for size in tables if isinstance(size, int)), default=None),
        indexed_axis=next((size for size in tables if isinstance(size, str)), None),
        sizing=any(use.position >= _SIZING.get(use.kind, math.inf) for use in computed),
        counts=limits[0] if limits else None,
        is_read=bool(moved),
        is_number=all(
            computes(use) or use.kind.startswith(_INTEGER_PRODUCTS) for use in as_integer
        ),
    )


def weight_types(flow: Dataflow) -> set[str]:
    """The types of the weights that reach a product or a lookup. A mask is no weight."""
    found: set[str] = set()
    for name, stored in flow.stored.items():
        is_narrow = stored.dtype.startswith((*_FEW_BITS, "float16", "bfloat16"))
        if is_narrow and stored.dtype not in found and len(stored.shape) > 1:
            kinds = {use.kind for use in _weight_uses(name, flow)}
            is_scaled = "float16" in stored.dtype or kinds & {"Mul", "DequantizeLinear"}
            if (kinds & PRODUCTS or ("Gather" in kinds and is_scaled)) and not _is_mask(stored):
                found.add(stored.dtype)
    return found


def is_quantised(flow: Dataflow, weights: Collection[str]) -> bool:
    """Whether the model rounds to a few bits, or has weights of those types that were."""
    return flow.has(QUANTISED) or any(dtype.startswith(_FEW_BITS) for dtype in weights)


def can_saturate(flow: Dataflow) -> bool:
    """Whether it multiplies bytes with signed weights whose products may overflow 16 bits."""
    products = (*PRODUCTS, *_INTEGER_PRODUCTS, "QLinear", "QGemm", "DynamicQuantizeMatMul")
    if not flow.has(("QuantizeLinear", "DynamicQuantize", "QLinear", *_INTEGER_PRODUCTS)):
        return False
    return any(
        stored.dtype == "int8"
        and len(stored.shape) > 1
        and any(use.kind.startswith(products) for use in _weight_uses(name, flow))
        and np.abs(stored.read(), dtype=np.int16).max(initial=0) > _LARGEST_SAFE_WEIGHT
        for name, stored in flow.stored.items()
    )


def updated_in_place(flow: Dataflow) -> dict[str, str]:
    """The past keys and values that GroupQueryAttention alone uses, each with its present."""
    attention = (one for one in flow.operations if one.kind == "GroupQueryAttention")
    pairs = (
        pair for one in attention for pair in zip(one.inputs[3:5], one.outputs[1:], strict=False)
    )
    return {
        past: present for past, present in pairs if len([*flow.uses([past], lambda _: False)]) == 1
    }


def is_random_operator(kind: str, inputs: Sequence[str]) -> bool:
    """Whether a node draws random numbers, or is a Dropout that can be in training mode."""
    return kind.startswith(_RANDOM) or (kind == "Dropout" and any(inputs[2:]))


def may_be_random(flow: Dataflow) -> bool:
    """Whether the model has a random operator."""
    return any(is_random_operator(one.kind, one.inputs) for one in flow.operations)


def has_steps(flow: Dataflow) -> bool:
    """Whether it has an operator whose result jumps as its input moves."""
    return flow.has(_STEPPING)


def selections(flow: Dataflow, outputs: dict[str, str]) -> tuple[Selection, ...]:
    """The TopK and NMS nodes that outputs depend on. `outputs` maps their values to their names."""
    found = []
    for operation in flow.operations:
        if (
            operation.kind in ("TopK", "NonMaxSuppression")
            and all(operation.outputs)
            and not operation.is_nested
        ):
            uses = flow.uses(operation.outputs, lambda _: True)
            later = [operation, *(use.operation for use in uses)]
            values = {value for one in later for value in one.outputs}
            if names := frozenset(outputs[value] for value in values & outputs.keys()):
                found.append(_selection(operation, names))
    return tuple(found)


def _selection(operation: Operation, outputs: frozenset[str]) -> Selection:
    if operation.kind != "TopK":
        return Selection(operation.outputs[:1], None, 0, outputs, is_sorted=False)
    given = operation.attributes
    return Selection(
        results=operation.outputs,
        keys=operation.inputs[0],
        axis=given.get("axis", -1),
        outputs=outputs,
        is_sorted=bool(given.get("sorted", 1)),
        is_largest=bool(given.get("largest", 1)),
    )


def _weight_uses(name: str, flow: Dataflow) -> Iterator[Use]:
    def prepares_it(use: Use) -> bool:
        others = [value for n, value in enumerate(use.operation.inputs) if n != use.position]
        is_scaling = use.kind in ARITHMETIC and flow.constants.issuperset(others)
        return use.moves_values or is_scaling or use.kind == "DequantizeLinear"

    return flow.uses([name], prepares_it)


def _is_mask(stored: Stored) -> bool:
    if stored.dtype not in ("int8", "uint8", "float16"):
        return False
    values = stored.read()
    return not values.size or bool(np.isin(values, (values.min(), values.max())).all())


def _indexed_sizes(use: Use, flow: Dataflow) -> Iterator[int | str]:
    """The size or the name of the axis that the values index, if they do."""
    inputs, axis = use.operation.inputs, use.operation.attributes.get("axis", 0)
    if _LOOKUPS.get(use.kind) == use.position:
        table = inputs[0]
    elif use.kind == "EmbedLayerNormalization" and use.position in _EMBEDDING_TABLES:
        table = inputs[_EMBEDDING_TABLES[use.position]]
    else:
        if use.kind == "OneHot" and use.position == 0 and inputs[1] in flow.stored:
            yield int(flow.stored[inputs[1]].read().item())
        return
    shape = flow.shape_of(table) or ()
    if -len(shape) <= axis < len(shape) and shape[axis] != "?":
        yield shape[axis]


def _counted_positions(use: Use, flow: Dataflow) -> Iterator[int | str]:
    """If the values say how many positions are valid, how many there are, or '?'."""
    if _LENGTHS.get(use.kind) == use.position:
        axis = use.operation.attributes.get("time_axis", use.operation.attributes.get("layout", 0))
        yield (flow.shape_of(use.operation.inputs[0]) or ("?", "?"))[axis]
    elif use.kind in _COMPARISONS:
        origin = flow.origin(other := use.operation.inputs[1 - use.position])
        if isinstance(origin, Operation) and origin.kind == "Range":
            yield "?"
        elif isinstance(origin, Stored) and _is_a_range(origin):
            size, shape = math.prod(origin.shape), flow.shape_of(other) or ()
            yield size if size in shape else "?"


def _is_a_range(stored: Stored) -> bool:
    size = math.prod(stored.shape)
    return size > 1 and np.array_equal(stored.read().ravel(), np.arange(size))
