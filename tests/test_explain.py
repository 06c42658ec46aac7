"""`inferpace explain`, on faults that real runtimes have."""

import json
import subprocess
import sys

import numpy as np
import onnx
import openvino as ov
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from onnxruntime.quantization import quantize_static

import graphs
from graphs import F32, I64, U8, node
from inferpace.backends.types import Layer
from inferpace.commands.explain import explain as explain_workflow
from inferpace.errors import ExitCode, InputError, Status
from inferpace.explain.diagnosis import Cause
from inferpace.explain.profiles import breakdown, shifts
from inferpace.explain.search import smallest
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.verdicts import Verdict

HOSTILE = "'''\"\n__import__('os').mkdir('pwned') [red]"


def explain(*models, backend="openvino", base=(), head=(), reproducer=None, only="drift", **more):
    request = parse_options(models, backends=[backend] if backend else [], only=only, **more)
    return explain_workflow(request, list(base), list(head), reproducer, Progress())


def culprit_of(explanation):
    return explanation.explained[0].head.culprit


def script(folder, python=sys.executable):
    command = [python, folder / "reproduce.py"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def buried(fault, out_shape=None):
    """Between other nodes, with those of an unrelated branch interleaved."""
    graph = fault.graph
    shape = [dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim]
    nodes = [node("Sin", "in", "a"), node("Neg", "a", "x"), node("Tanh", "in", "s0")]
    for n, inner in enumerate(graph.node):
        inner.name = inner.name or f"fault{n}"
        nodes += [inner, node("Sin", f"s{n}", f"s{n + 1}")]
    nodes += [node("Tanh", "y", "b"), node("Neg", "b", "out")]
    outputs = {"out": out_shape or shape, f"s{len(graph.node)}": shape}
    whole = graphs.model(nodes, {"in": shape}, outputs, opset=fault.opset_import[0].version)
    whole.graph.initializer.extend(graph.initializer)
    return whole


def resize(source="x", result="y", name="shrink"):
    return helper.make_node(
        "Resize", [source, "", "scales"], [result], name, mode="cubic", antialias=1
    )


def around_resize(nodes, outputs=None, **weights):
    weights["scales"] = np.array([1, 1, 0.5, 0.5], F32)
    outputs = outputs or {"y": [1, 1, 8, 8]}
    return graphs.model(nodes, {"x": [1, 1, 16, 16]}, outputs, weights, opset=18)


def stack(*layers, prefix=""):
    """A MatMul and a Tanh for each matrix."""
    nodes, x = [], "x"
    for n in range(len(layers)):
        y = "y" if n == len(layers) - 1 else f"{prefix}t{n}"
        nodes += [
            node("MatMul", f"{x} w{n}", f"{prefix}h{n}", name=f"product{n}"),
            node("Tanh", f"{prefix}h{n}", y, name=f"squash{n}"),
        ]
        x = y
    stored = {f"w{n}": layer for n, layer in enumerate(layers)}
    return graphs.model(nodes, {"x": [8, 32]}, {"y": [8, 32]}, stored)


def matrices(count=3):
    return [graphs.weights(32, 32, seed=seed) for seed in range(count)]


@given(st.sets(st.integers(0, 59), min_size=1, max_size=9))
def test_the_search_ends_at_exactly_the_nodes_that_are_needed(needed):
    found = smallest(tuple(range(60)), needed.issubset, lambda last: range(last % 2, last + 1, 2))
    assert found == tuple(sorted(needed))


def test_the_search_needs_few_subgraphs_for_one_node_in_a_thousand():
    tried = []
    found = smallest(
        tuple(range(1000)), lambda part: tried.append(part) or 617 in part, lambda n: range(n + 1)
    )
    assert found == (617,)
    assert len(tried) < 25


def test_a_fault_of_fusion_is_cut_out_of_a_branching_graph(work):
    work.write("m.onnx", buried(graphs.layer_norm_lookalike()))
    found = explain("m.onnx", backend="onnxruntime", reproducer=work.root / "bug")
    culprit = found.to_json()["culprit"]
    assert found.exit_code is ExitCode.FAULT
    assert {"fault3", "fault6"} <= set(culprit["nodes"]) <= {f"fault{n}" for n in range(9)}
    assert {"ReduceMean", "Div"} <= set(culprit["ops"])
    subgraph = onnx.load(work.root / "bug/model.onnx")
    onnx.checker.check_model(subgraph, full_check=True)
    assert "eps" in {tensor.name for tensor in subgraph.graph.initializer}
    assert found.reproducer.reproduces

    case = work.json("bug/case.json")
    case["options"] = {"graph_optimization_level": "ORT_DISABLE_ALL"}
    work.write("bug/case.json", json.dumps(case))
    assert script(work.root / "bug").returncode == 0, "without the fusion it is right"


def test_the_command_names_the_node_and_keeps_names_as_text(work):
    nodes = [node("Sin", "x", "file"), resize("file", name=HOSTILE)]
    work.write("m.onnx", around_resize(nodes))
    done = work.cli(
        "explain", "m.onnx", "--backend", "openvino", "--reproducer", "bug", "--json", "o.json"
    )
    assert done.returncode == ExitCode.FAULT
    assert "[red]" in done.stdout
    answer = work.json("o.json")
    assert answer["culprit"] == {"nodes": [HOSTILE], "ops": ["Resize"]}
    assert sum(op["share"] for op in answer["cells"][0]["time"]["ops"]) == pytest.approx(1)
    again = script(work.root / "bug")
    assert again.returncode == 1
    assert ov.get_version() in again.stdout
    assert "max_abs error" in again.stdout
    assert not list(work.root.rglob("pwned"))


def test_a_crash_is_cut_out_and_reproduced_on_an_old_release(work, old_python):
    nodes = [
        node("Identity", "x", "bytes"),
        helper.make_node("ConvInteger", ["bytes", "w", "", "z"], ["sums"]),
        node("Neg", "sums", "y"),
    ]
    stored = {"w": np.full((2, 3, 3, 3), 7, U8), "z": U8(3)}
    ports = {"x": (U8, [1, 3, 6, 6])}, {"y": (np.int32, [1, 2, 4, 4])}
    work.write("m.onnx", graphs.model(nodes, *ports, stored))
    found = explain("m.onnx", backend=None, head=[old_python], reproducer=work.root / "bug")
    (account,) = found.explained
    assert (account.base.status, account.head.status) == (Status.OK, Status.CRASHED)
    assert found.to_json()["culprit"] == {"nodes": ["sums"], "ops": ["ConvInteger"]}
    assert script(work.root / "bug", old_python).returncode == 1
    assert script(work.root / "bug").returncode == 0


def test_bodies_sequences_namesakes_and_external_weights_can_be_cut_around(work):
    def branch(op):
        return graphs.model([node(op, "outer", op)], {}, {op: [1, 1, 16, 16]}).graph

    nodes = [
        node("Add", "x offset", "outer", name="twin"),
        node("ReduceMax", "x", "top", keepdims=0),
        node("Greater", "top zero", "which"),
        node("If", "which", "chosen", then_branch=branch("Sin"), else_branch=branch("Cos")),
        node("SequenceConstruct", "chosen x", "both"),
        node("SequenceAt", "both first", "picked"),
        node("Neg", "small", "y"),
        resize("picked", "small", name="twin"),
    ]
    model = around_resize(nodes, offset=graphs.weights(16, 16), zero=F32(0), first=I64(0))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=512)
    assert culprit_of(explain("m.onnx")).nodes == ("twin (small)",)


def test_an_error_that_never_reaches_the_outputs_is_not_blamed(work):
    nodes = [
        resize("x", "first", name="harmless"),
        node("Mul", "first faint", "trace"),
        resize("x", "second", name="harmful"),
        node("Add", "trace second", "y"),
    ]
    work.write("m.onnx", around_resize(nodes, faint=F32(1e-12)))
    assert culprit_of(explain("m.onnx")).nodes == ("harmful",)


def dice(source="x", seed=1.0):
    return node("RandomNormalLike", source, "r", name="dice", seed=seed)


def dice_in_a_body():
    def body(op):
        return graphs.model([node(op, "x", op)], {}, {op: [1, 1, 16, 16]}).graph

    branches = {"then_branch": body("RandomNormalLike"), "else_branch": body("Neg")}
    return node("If", "yes", "r", name="dice", **branches)


@pytest.mark.parametrize("draw", [dice(), dice_in_a_body()])
def test_a_random_operator_is_not_blamed_for_another_shape(work, draw):
    nodes = [draw, node("Relu", "r", "positive"), node("NonZero", "positive", "z"), resize()]
    model = around_resize(nodes, {"z": (I64, [4, "n"]), "y": [1, 1, 8, 8]}, yes=np.array(True))
    work.write("m.onnx", model)
    assert culprit_of(explain("m.onnx")).nodes == ("shrink",)


def test_a_fault_is_found_behind_random_values_that_cancel_out(work):
    cancelling = [dice(), node("Neg", "r", "minus"), node("Add", "r minus", "nothing")]
    work.write("m.onnx", around_resize([*cancelling, node("Add", "x nothing", "a"), resize("a")]))
    assert culprit_of(explain("m.onnx")).nodes == ("shrink",)


@pytest.mark.parametrize(
    "draw",
    [
        lambda seed: dice(seed=float(seed)),
        lambda seed: node("RandomUniform", "", "r", shape=[1, 16], seed=float(seed)),
        lambda seed: node("Dropout", "x half yes", "r"),
        lambda seed: node("Draw", "x", "r", domain="local"),
    ],
)
def test_two_files_do_not_part_at_a_random_operator(work, draw):
    for seed, op in enumerate(["Tanh", "Sin"], 1):
        nodes = [draw(seed), node("Add", "x r", "noisy"), node(op, "x", "t", name="changed")]
        nodes += [node("Concat", "noisy t", "both", axis=1), node("Split", "both", "z y", axis=1)]
        stored = {"half": F32(0.5), "yes": np.array(True)}
        model = graphs.model(nodes, {"x": [1, 16]}, {"z": [1, 16], "y": [1, 16]}, stored)
        body, opsets = [dice(seed=float(seed))], list(model.opset_import)
        model.functions.append(helper.make_function("local", "Draw", ["x"], ["r"], body, opsets))
        model.opset_import.append(helper.make_opsetid("local", 1))
        work.write(f"{op}.onnx", model)
    culprit = culprit_of(explain("Tanh.onnx", "Sin.onnx", backend="onnxruntime"))
    assert (culprit.cause, culprit.nodes) == (Cause.FILE, ("changed",))


def test_a_dropout_outside_training_can_be_the_node_at_which_files_part(work):
    for source in "ab":
        nodes = [node("Dropout", f"{source} half no", "y", name="dropout")]
        stored = {"half": F32(0.5), "no": np.array(False)}
        model = graphs.model(nodes, {"a": [1, 16], "b": [1, 16]}, {"y": [1, 16]}, stored)
        work.write(f"{source}.onnx", model)
    assert culprit_of(explain("a.onnx", "b.onnx", backend="onnxruntime")).nodes == ("dropout",)


def test_a_fault_is_found_though_a_sensitive_node_drowns_it(work):
    nodes = [resize("x", "small"), node("Mul", "small huge", "angle"), node("Sin", "angle", "y")]
    work.write("m.onnx", around_resize(nodes, huge=F32(1e7)))
    assert culprit_of(explain("m.onnx")).nodes == ("shrink",)


def test_the_sample_that_drifts_is_the_one_examined(work):
    work.write("m.onnx", around_resize([node("Neg", "x", "n"), resize("n")]))
    flat = np.full((1, 1, 16, 16), 0.5, F32)
    np.save("x.npy", [flat, flat + graphs.weights(16, 16), flat])
    culprit = culprit_of(explain("m.onnx", inputs=work.root / "x.npy"))
    assert (culprit.nodes, culprit.sample) == (("shrink",), 1)


def test_rounding_beyond_a_tight_tolerance_is_blamed_on_no_subgraph(work):
    work.single(stack(*matrices()), keys="tolerance = [{ max_abs = 1e-12 }]")
    found = explain("m", reproducer=work.root / "bug")
    assert found.exit_code is ExitCode.FAULT
    assert "subgraphs does" in culprit_of(found).account
    assert not (work.root / "bug").exists()


def test_a_replaced_file_is_not_blamed_on_the_runtime(work):
    work.single(stack(*matrices()))
    work.pin()
    right = explain("m", backend="onnxruntime")
    assert (right.exit_code, right.to_json()["culprit"]) == (ExitCode.OK, None)
    work.write("m.onnx", stack(*matrices()[::-1]))
    culprit = culprit_of(explain("m", backend="onnxruntime"))
    assert (culprit.cause, culprit.nodes) == (Cause.FILE, ())
    assert "changed since it was pinned" in culprit.account


def test_two_files_part_at_the_changed_node_though_all_values_were_renamed(work):
    first, second, third = matrices()
    work.write("old.onnx", stack(first, second, third))
    work.write("new.onnx", stack(first, second * F32(1.01), third, prefix="renamed_"))
    culprit = culprit_of(explain("old.onnx", "new.onnx", backend="onnxruntime"))
    assert (culprit.cause, culprit.nodes) == (Cause.FILE, ("product1",))


def test_a_quantised_file_ranks_the_layer_with_an_outlier_first(work):
    samples = [{"x": graphs.weights(8, 32, seed=seed) * 3} for seed in range(4)]
    layers = matrices()
    layers[1][0, 0] = 100
    work.write("exact.onnx", stack(*layers))
    quantize_static("exact.onnx", "int8.onnx", graphs.Calibration(*samples), reduce_range=True)
    found = explain("exact.onnx", "int8.onnx", backend="onnxruntime")
    worst, *rest = found.explained[0].head.ranking.layers
    assert worst.name == "product1"
    assert worst.at_outputs > 3 * rest[0].at_outputs > 0
    assert (culprit_of(found).cause, culprit_of(found).nodes) == (Cause.PRECISION, ("product1",))


def test_random_values_do_not_count_as_an_error_of_rounding(work):
    layers = matrices()
    layers[1][0, 0] = 100
    model = stack(*layers)
    model.graph.node.extend([dice("t0"), node("Add", "r t0", "z")])
    model.graph.output.append(helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, [8, 32]))
    work.write("exact.onnx", model)
    samples = [{"x": graphs.weights(8, 32, seed=seed) * 3} for seed in range(4)]
    quantize_static("exact.onnx", "int8.onnx", graphs.Calibration(*samples), reduce_range=True)
    found = explain("exact.onnx", "int8.onnx")
    assert (culprit_of(found).cause, culprit_of(found).nodes) == (Cause.PRECISION, ("product1",))
    assert "dice" not in {layer.name for layer in found.explained[0].head.ranking.layers}


def test_bf16_ranks_layers_by_what_reaches_the_outputs(work):
    nodes = [
        node("MatMul", "x w0", "a", name="muted"),
        node("Mul", "a faint", "quiet"),
        node("MatMul", "x w1", "b", name="loud"),
        node("Add", "quiet b", "y"),
    ]
    stored = dict(zip(["w0", "w1"], matrices(2), strict=True)) | {"faint": F32(0.01)}
    work.write("m.onnx", graphs.model(nodes, {"x": [8, 32]}, {"y": [8, 32]}, stored))
    finding = explain("m.onnx", devices=["CPU-bf16"]).explained[0].head
    if finding.status is Status.UNAVAILABLE:
        pytest.skip(finding.reason)
    layers = {layer.name: layer for layer in finding.ranking.layers}
    assert layers["muted"].own == pytest.approx(layers["loud"].own, rel=0.5)
    assert layers["loud"].at_outputs > 30 * layers["muted"].at_outputs


def test_of_two_backends_the_wrong_one_is_blamed(work):
    work.write("m.onnx", buried(graphs.antialiased_resize(), [1, 1, 8, 8]))
    found = explain("m.onnx", backend=None, base=["openvino"], head=["onnxruntime"])
    (account,) = found.explained
    assert (account.base.status, account.head.status) == (Status.DRIFTED, Status.OK)
    assert found.to_json()["culprit"]["ops"] == ["Resize"]


def test_ir_is_timed_but_not_cut(work):
    for name, blocks in (("m", 1), ("other", 2)):
        read = ov.Core().read_model(work.write(f"{name}.onnx", graphs.residual(blocks)))
        ov.save_model(read, f"{name}.xml", compress_to_fp16=False)
    work.suite("[models.m]\npath = 'm.xml'\n[models.v]\npath = 'other.xml'\nvariant_of = 'm'")
    finding = explain("v", only=None).explained[0].head
    assert "needs the model as ONNX" in finding.culprit.account
    assert finding.time.ops[0].op == "Convolution"


def test_a_model_that_nothing_runs_gets_no_answer(work):
    work.write("m.onnx", graphs.unknown_operator())
    found = explain("m.onnx", backend="onnxruntime")
    assert (found.exit_code, found.to_json()["culprit"]) == (ExitCode.NO_ANSWER, None)


def test_the_node_that_a_runtime_rejects_is_named(work):
    nodes = [node("Det", "x", "d"), node("Add", "d x", "y")]
    work.write("m.onnx", buried(graphs.model(nodes, {"x": [5, 5]}, {"y": [5, 5]})))
    answer = explain("m.onnx").to_json()
    assert answer["culprit"] is None
    assert answer["cells"][0]["rejected"]["ops"] == ["Det"]


def test_wrong_calls_are_refused_before_any_work(work):
    work.write("m.onnx", graphs.dense())
    kept = work.write("mine/model.onnx", b"mine")
    for models, options, message in [
        (["m.onnx"], {"reproducer": kept.parent}, "is not empty"),
        (["m.onnx"], {"reproducer": kept}, "Cannot write"),
        (["m.onnx"], {"reproducer": work.root / "bug", "only": "latency"}, "is about drift"),
        (["m.onnx"], {"only": "memory"}, "drift and latency"),
        (["m.onnx"] * 2, {"base": ["openvino"], "head": ["opencv"]}, "Name one model"),
    ]:
        with pytest.raises(InputError, match=message):
            explain(*models, **options)
    assert kept.read_bytes() == b"mine"


def noisy_profiles(seed, slowed=1.0, count=24):
    """The fused layers get new names in each process, and every time is off by up to a third."""
    random = np.random.RandomState(seed)
    return [
        [
            Layer(name, op, seconds * random.uniform(0.75, 1.33))
            for name, op, seconds in [
                ("conv", "Conv", 6e-3),
                (f"Subgraph_{random.randint(10**6)}", "Subgraph", 1e-3),
                (f"Subgraph_{random.randint(10**6)}", "Subgraph", 3e-3 * slowed),
                ("tiny", "Relu", 1e-6 * slowed),
            ]
        ]
        for _ in range(count)
    ]


def test_shares_survive_names_that_change_between_compiles():
    found = breakdown(noisy_profiles(0))
    assert [cost.share for cost in found.layers] == pytest.approx([0.6, 0.3, 0.1, 0], abs=0.05)
    assert [cost.op for cost in found.ops] == ["Conv", "Subgraph", "Relu"]


def test_noise_invents_no_change_and_hides_no_real_one():
    for seed in range(20):
        found = shifts(noisy_profiles(seed), noisy_profiles(seed + 100))
        assert not any(shift.is_real for shift in found.layers + found.ops)
    found = shifts(noisy_profiles(0), noisy_profiles(1, slowed=3))
    (layer,), (op,) = found.layers, found.ops
    assert (layer.change.verdict, op.name) == (Verdict.WORSE, "Subgraph")
    assert layer.change.ratio == pytest.approx(3, rel=0.2)


def test_a_tick_of_the_profiler_is_no_change():
    base, head = ([[Layer("add", "Add", seconds)]] * 24 for seconds in (1e-6, 2e-6))
    assert not shifts(base, head).layers


def test_a_layer_that_only_one_side_has_is_shown_as_such():
    base = noisy_profiles(0)
    head = [[*profile, Layer("reorder", "Reorder", 2e-3)] for profile in base]
    assert [(s.name, s.base, s.head) for s in shifts(base, head).layers] == [
        ("reorder", None, 2e-3)
    ]
