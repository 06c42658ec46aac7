"""Formulas for the operators that `onnx.reference` lacks, gets wrong, or takes too long over.

Each takes a node's inputs, then its attributes. Integers are multiplied as float64, which is exact.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op

from inferpace.tensors import Array

Formula = Callable[..., Any]
Optional = Array | None

_CONTRIB = "com.microsoft"
_FIRST_WITH_ONE_SOFTMAX_AXIS = 13
_FIRST_WITH_TRAINING_MODE = 14


def plain(operator: str, *inputs: Array, **attributes: Any) -> Array:
    """The result of one of ONNX's operators, by `onnx.reference`."""
    feed = {f"input {number}": array for number, array in enumerate(inputs)}
    node = helper.make_node(operator, list(feed), ["result"], **attributes)
    (result,) = ReferenceEvaluator(node).run(None, feed)
    return np.asarray(result)


def _first(count: int, inputs: Sequence[Optional]) -> list[Any]:
    """So many inputs, with None for the optional ones that were left out at the end."""
    return [*inputs, *[None] * count][:count]


def _centred(x: Array, zero: Optional, axis: int = -1) -> Array:
    centred: Array = x.astype(np.float64) - (0 if zero is None else _along(zero, axis, x.ndim))
    return centred


def _along(values: Array, axis: int, rank: int) -> Array:
    """One value, or one for each index of an axis, in a shape that broadcasts."""
    if values.ndim != 1:
        return values
    return values.reshape(-1, *[1] * (rank - 1 - axis % rank)) if values.size > 1 else values[0]


def _real(x: Array, scale: Array, zero: Optional, axis: int = -1) -> Array:
    real: Array = _centred(x, zero, axis) * _along(scale, axis, x.ndim)
    return real


def _quantised(real: Array, scale: Array, zero: Optional, like: Array) -> Array:
    dtype = like.dtype if zero is None else zero.dtype
    levels = np.rint(real / scale.ravel()[0]) + (0 if zero is None else zero.ravel()[0])
    return np.asarray(levels.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def _mat_mul_integer(a: Array, b: Array, a_zero: Optional = None, b_zero: Optional = None) -> Array:
    return np.asarray(_centred(a, a_zero, -2) @ _centred(b, b_zero), np.int32)


def _conv_integer(
    x: Array, w: Array, x_zero: Optional = None, w_zero: Optional = None, **attributes: Any
) -> Array:
    return plain("Conv", _centred(x, x_zero), _centred(w, w_zero, 0), **attributes).astype(np.int32)


def _q_linear_mat_mul(*inputs: Array) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    return _quantised(_real(a, a_scale, a_zero, -2) @ _real(b, b_scale, b_zero), y_scale, y_zero, a)


def _q_linear_conv(*inputs: Array, **attributes: Any) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    sums = _conv_integer(x, w, x_zero, w_zero, **attributes).astype(np.float64)
    if bias and bias[0] is not None:
        sums += _along(bias[0], 1, sums.ndim)
    return _quantised(sums * x_scale * _along(w_scale, 1, sums.ndim), y_scale, y_zero, x)


def _q_gemm(*inputs: Any, alpha: float = 1, **transposed: int) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, y_scale, y_zero = _first(9, inputs)
    a, b = (x.T if transposed.get(key) else x for x, key in ((a, "transA"), (b, "transB")))
    sums = _centred(a, a_zero) @ _centred(b, b_zero) + (0 if bias is None else bias)
    real: Array = alpha * sums * a_scale * b_scale
    return real.astype(np.float32) if y_scale is None else _quantised(real, y_scale, y_zero, a)


def _mat_mul_integer_to_float(*inputs: Any) -> Array:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = _first(7, inputs)
    real = _real(a, a_scale, a_zero, -2) @ _real(b, b_scale, b_zero)
    return np.asarray(real if bias is None else real + bias, a_scale.dtype)


def _dynamic_quantize_mat_mul(a: Array, b: Array, b_scale: Array, *more: Optional) -> Array:
    node = helper.make_node("DynamicQuantizeLinear", ["a"], ["levels", "scale", "zero"])
    levels, scale, zero = map(np.asarray, ReferenceEvaluator(node).run(None, {"a": a}))
    return _mat_mul_integer_to_float(levels, b, scale, b_scale, zero, *more)


def _q_linear_binary(combine: np.ufunc, *inputs: Any) -> Array:
    y_scale, y_zero = _first(2, inputs[6:])
    return _quantised(combine(_real(*inputs[:3]), _real(*inputs[3:6])), y_scale, y_zero, inputs[0])


def _q_linear_unary(operator: str, *inputs: Any, **attributes: Any) -> Array:
    y_scale, y_zero = _first(2, inputs[3:])
    opset = attributes.pop("opset", _FIRST_WITH_ONE_SOFTMAX_AXIS)
    if attributes.pop("channels_last", 0) or opset < _FIRST_WITH_ONE_SOFTMAX_AXIS:
        raise NotImplementedError
    return _quantised(plain(operator, _real(*inputs[:3]), **attributes), y_scale, y_zero, inputs[0])


def _q_linear_concat(y_scale: Array, y_zero: Array, *parts: Any, axis: int) -> Array:
    reals = [_real(*parts[start : start + 3]) for start in range(0, len(parts), 3)]
    return _quantised(np.concatenate(reals, axis), y_scale, y_zero, parts[0])


def _unpacked(packed: Array, bits: int) -> Array:
    """The values that each byte holds along the last axis, from its lowest bits up."""
    values: Array = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
    return values.reshape(*packed.shape[:-1], -1)


def _mat_mul_n_bits(a: Array, b: Array, scales: Array, *more: Optional, **given: int) -> Array:
    zeros, groups, bias = _first(3, more)
    bits, columns = given.get("bits", 4), given["N"]
    if groups is not None:
        raise NotImplementedError
    scales = scales.reshape(columns, -1, 1)
    blocks = _unpacked(b.reshape(*scales.shape[:2], -1), bits).astype(np.float32)
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = _unpacked(zeros.reshape(columns, -1), bits)[:, : scales.shape[1]]
    weights = (blocks - zeros.reshape(scales.shape).astype(np.float32)) * scales
    product = a @ weights.reshape(columns, -1)[:, : given["K"]].T
    return np.asarray(product if bias is None else product + bias, a.dtype)


def _gather_block_quantized(*inputs: Any, **given: int) -> Array:
    table, indices, scales, zeros = _first(4, inputs)
    axis, bits = given.get("quantize_axis", 1), given.get("bits", 4)
    if table.dtype == np.uint8:
        table = _unpacked(table, bits)
        middle = np.full(scales.shape, 2 ** (bits - 1))
        zeros = middle if zeros is None else _unpacked(zeros, bits)[..., : scales.shape[-1]]
    block_of = np.arange(table.shape[axis]) // given.get("block_size", 128)
    real = table.astype(np.float32)
    if zeros is not None:
        real -= zeros.astype(np.float32).take(block_of, axis)
    real *= scales.take(block_of, axis)
    return np.asarray(real.take(indices, given.get("gather_axis", 0)), scales.dtype)


def _over_trailing_axes(operator: str, x: Array, axis: int = 1) -> Array:
    """Before opset 13, these operators took all axes from `axis` on as one."""
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return plain(operator, rows, axis=-1).reshape(x.shape)


def _zip_map(scores: Array, **labels: list[Any]) -> list[dict[Any, float]]:
    (given,) = labels.values()
    names = [name.decode() if isinstance(name, bytes) else name for name in given]
    return [dict(zip(names, row, strict=True)) for row in np.atleast_2d(scores).tolist()]


_UNARY = ("Sigmoid", "LeakyRelu", "GlobalAveragePool", "AveragePool", "Softmax")
EXACT: dict[tuple[str, str], Formula] = {
    ("", "MatMulInteger"): _mat_mul_integer,
    ("", "ConvInteger"): _conv_integer,
    ("", "QLinearMatMul"): _q_linear_mat_mul,
    ("", "QLinearConv"): _q_linear_conv,
    (_CONTRIB, "QGemm"): _q_gemm,
    (_CONTRIB, "MatMulIntegerToFloat"): _mat_mul_integer_to_float,
    (_CONTRIB, "DynamicQuantizeMatMul"): _dynamic_quantize_mat_mul,
    (_CONTRIB, "QLinearAdd"): partial(_q_linear_binary, np.add),
    (_CONTRIB, "QLinearMul"): partial(_q_linear_binary, np.multiply),
    (_CONTRIB, "QLinearConcat"): _q_linear_concat,
    (_CONTRIB, "MatMulNBits"): _mat_mul_n_bits,
    (_CONTRIB, "GatherBlockQuantized"): _gather_block_quantized,
    **{(_CONTRIB, f"QLinear{name}"): partial(_q_linear_unary, name) for name in _UNARY},
}
"""By domain and name. These need no runtime to side with them: runtimes saturate alike."""


@cache
def operators_for(opset: int) -> list[type[OpRun]]:
    """The operators that take the place of `onnx.reference`'s own in a model of this opset."""
    formulas = EXACT | {("ai.onnx.ml", "ZipMap"): _zip_map}
    if opset < _FIRST_WITH_ONE_SOFTMAX_AXIS:
        names = ("Softmax", "LogSoftmax", "Hardmax")
        formulas |= {("", name): partial(_over_trailing_axes, name) for name in names}
    # Their newest versions cover the older ones, which it lacks or takes to be in training mode.
    newest = [(d, name) for d in ("", _CONTRIB) for name in ("QuantizeLinear", "DequantizeLinear")]
    if opset < _FIRST_WITH_TRAINING_MODE:
        newest.append(("", "BatchNormalization"))
    return [
        *(type(name, (load_op("", name),), {"op_domain": domain}) for domain, name in newest),
        *(_as_operator(domain, name, one) for (domain, name), one in formulas.items()),
    ]


def _as_operator(domain: str, name: str, formula: Formula) -> type[OpRun]:
    def run(self: OpRun, *inputs: Optional, **_: object) -> tuple[Any]:
        given = {one.name: helper.get_attribute_value(one) for one in self.onnx_node.attribute}
        return (formula(*inputs, **given),)

    def take_as_they_are(_: OpRun, results: tuple[Any]) -> tuple[Any]:
        return results

    members = {"op_domain": domain, "_run": run, "_check_and_fix_outputs": take_as_they_are}
    return type(name, (OpRun,), members)
