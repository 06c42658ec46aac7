"""An operator case as model files, a sample and a baseline. Nothing of it is stored."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from inferpace.cells import Precision
from inferpace.drift.baseline import Baseline, Manifest
from inferpace.drift.noise import Noise
from inferpace.inputs.random_values import random_values
from inferpace.inputs.samples import store_samples
from inferpace.models import onnx_format
from inferpace.operators.case import Case
from inferpace.plan.models import ModelFile
from inferpace.system import machine
from inferpace.system.files import sha256
from inferpace.tensors import write_series

_NOISE_UNITS = 4
"""A formula has no rounding noise. For the 16-bit tolerances, take that of a typical layer."""


def build_case(case: Case, folder: Path) -> tuple[tuple[ModelFile, ...], Baseline]:
    """Write a case as ONNX, and as IR if it has a native form, with its formula's result."""
    graph = onnx_format.inspect(_onnx(case, folder))
    x = random_values(graph.inputs["x"], case.shape, case.values, seed=0, sample=0)
    samples = store_samples(folder / "inputs.npz", [{"x": x}])
    samples = replace(samples, made_up=("x",))
    y = case.formula(x.astype(np.float64))
    write_series(outputs := folder / "baseline.npz", [{"y": y}])
    manifest = Manifest(
        format=1,
        model_sha256=sha256(graph.path),
        precision=Precision.F32,
        runtime="float64 formula",
        cpu=machine.cpu_name(),
        samples=1,
        inputs_sha256=samples.hashes,
        recipe_sha256="",
        outputs=Noise.assumed([{"y": y}], _NOISE_UNITS).outputs,
        outputs_sha256=sha256(outputs),
    )
    files = [ModelFile(graph, manifest.model_sha256, samples)]
    if case.native:
        # Under the same hash: it is the same case, and its IR differs between OpenVINO's releases.
        files.append(replace(files[0], graph=replace(graph, files=(_ir(case, folder),))))
    return tuple(files), Baseline(manifest, outputs, pinned=True)


def _onnx(case: Case, folder: Path) -> Path:
    nodes = [
        helper.make_node(n.op, n.inputs, [n.output], n.output, **n.attributes) for n in case.nodes
    ]
    used = {name for node in case.nodes for name in node.inputs}
    graph = helper.make_graph(
        nodes,
        case.name,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, case.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * len(case.shape))],
        [numpy_helper.from_array(v, name) for name, v in case.constants().items() if name in used],
    )
    return onnx_format.save_generated(graph, folder)


def _ir(case: Case, folder: Path) -> Path:
    import openvino as ov
    from openvino import opset8

    assert case.native
    x = opset8.parameter(list(case.shape), np.float32)
    y = case.native(opset8, x)
    x.output(0).set_names({"x"})
    y.output(0).set_names({"y"})
    ov.save_model(ov.Model([y], [x]), folder / "model.xml", compress_to_fp16=False)
    return folder / "model.xml"
