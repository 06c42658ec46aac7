"""Figures as words, and tables in a terminal of any width."""

import pytest
from typer.testing import CliRunner

import graphs
from inferpace import units
from inferpace.cli.commands import app

pytestmark = pytest.mark.scripted


@pytest.mark.parametrize("columns", [30, 40, 80, 200])
@pytest.mark.parametrize("command", [["run"], ["compare", "base.onnx"], ["sweep", "--batch=1"]])
def test_at_any_width_a_row_keeps_its_name_figures_and_status(work, command, columns):
    work.write("base.onnx", graphs.chain(3))
    work.write("face-detector.onnx", graphs.chain(3, "anew"))
    arguments = [*command, "face-detector.onnx", "--backend=onnxruntime"]
    printed = "\n" + CliRunner().invoke(app, arguments, env={"COLUMNS": str(columns)}).stdout
    name, row, *rest = printed[printed.index("\nface-detector") + 1 :].split("\n\n")[0].split("\n")
    assert name.strip() == "face-detector"
    assert "onnxruntime CPU" in row and row.split()[-1] in ("ok", "same")
    figures = " ".join([row, *rest])
    assert ("0.0%" if "compare" in command else "30 MB") in figures and "…" not in figures
    assert ("──" in printed) == (columns >= 80), "it is a table wherever that can be"
    assert max(map(len, [row, *rest])) <= columns


@pytest.mark.parametrize(
    ("unit", "ratios", "words"),
    [
        ("seconds", (1.12, 1.1, 1.14), "12% slower [10%, 14%]"),
        ("seconds", (1.02, 0.99, 1.04), "2.0% slower [-1.0%, 4.0%]"),
        ("seconds", (6.11, 6, 6.2), "6.11× slower [6.00×, 6.20×]"),
        ("seconds", (0.5, 0.4, 0.8), "2.00× faster [1.25×, 2.50×]"),
        ("bytes", (0.53, 0.51, 0.55), "47% smaller [45%, 49%]"),
        ("bytes", (2,), "2.00× larger"),
    ],
)
def test_a_change_says_which_way_it_goes(unit, ratios, words):
    assert units.change(unit, *ratios) == words


def test_no_figure_is_a_signed_zero():
    assert {units.percent(ratio) for ratio in (0.9996, 1, 1.0004)} == {"0.0%"}
    assert units.points(-0.00002) == "-0.002"
    assert (units.some_of(1, 1, "cell"), units.some_of(1, 3, "cell")) == ("1 cell", "1 of 3 cells")
