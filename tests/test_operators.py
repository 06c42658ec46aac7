"""Operator cases against their formulas."""

import numpy as np
import onnxruntime as ort
import pytest

from inferpace.errors import InputError
from inferpace.operators import find_cases, get_case
from inferpace.plan.operator_cases import build_case

SMALL = [name for name in find_cases("all") if len(get_case(name).shape) < 5]


def test_mvn_has_its_25_cases():
    names = find_cases("mvn")
    assert (len(names), sum("blocked" in name for name in names)) == (25, 13)
    assert "mvn/2x640x15x15-across-norm-blocked" in names
    with pytest.raises(InputError, match="Did you mean 'mvn'"):
        find_cases("mnv")


@pytest.mark.parametrize("name", SMALL)
def test_each_formula_is_what_its_graph_computes(name, tmp_path):
    case = get_case(name)
    (built, *_), _ = build_case(case, tmp_path)
    (sample,) = built.samples
    (y,) = ort.InferenceSession(built.graph.path).run(None, sample)
    assert np.abs(y - case.formula(sample["x"].astype(np.float64))).max() <= case.max_abs


def test_openvino_runs_its_own_mvn_and_the_kernels_are_recorded(work):
    run = work.run("ops:mvn/2x64x15x15-norm-blocked", backends=["openvino", "onnxruntime"])
    assert all(outcome.is_right for outcome in run.cells)
    native, plain = run.to_json()["cells"]
    assert native["baseline"]["runtime"] == "float64 formula"
    assert sum(kernel.startswith("MVN ") for kernel in native["execution"]["kernels"]) == 1
    assert native["execution"]["reorders"] >= 1
    assert "ReduceMean" in plain["execution"]["kernels"]
    assert [path.name for path in work.root.iterdir()] == ["results"]


def test_a_comparison_says_when_the_execution_changes(work):
    entry = "backends = 'onnxruntime'\n[models.c]\noperator = 'matmul/xt-wt'\n"
    work.suite(entry)
    work.track()
    work.suite(entry + "options.onnxruntime.graph_optimization_level = 'ORT_DISABLE_ALL'")
    (pair,) = work.continuous("HEAD", None).cells
    assert not pair.failed
    assert pair.remarks[0].startswith("execution changed")


def test_the_suite_lists_operators_and_needs_no_pin_for_the_history(work):
    work.suite("backends = 'onnxruntime'\noperators = ['softmax/axis1']")
    commit = work.track()
    run = work.run("ops:softmax/axis1")
    assert (run.commit, run.cells[0].is_right) == (commit, True)
    assert not (work.root / "baselines").exists()
