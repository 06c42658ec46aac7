import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphs
from inferpace.commands.bisect import bisect, narrow
from inferpace.errors import ExitCode, InputError
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.results.comparison import BisectMark

pytestmark = pytest.mark.scripted

TOP = "backends = ['onnxruntime']\nthreads = 1"


def search(good, bad, *models, only="drift", **options):
    return bisect(parse_options(models, only=only, **options), good, bad, Progress())


def commit_each(work, *contents):
    commits = []
    for content in contents:
        work.write("m.onnx", content)
        commits.append(work.commit())
    return commits


@given(st.integers(1, 40), st.integers(1, 40), st.sets(st.integers(1, 78)))
def test_the_search_ends_around_the_step_with_only_skips_between(goods, bads, skipped):
    def test(index):
        return (
            BisectMark.SKIPPED
            if index in skipped
            else BisectMark.GOOD
            if index < goods
            else BisectMark.BAD
        )

    good, bad = narrow(goods + bads, test)
    assert good < goods <= bad
    assert set(range(good + 1, bad)) <= skipped


@pytest.mark.real
def test_drift_is_traced_past_a_broken_commit_and_a_new_pin(work):
    good, bad = graphs.dense(), graphs.dense(seed=1)
    work.single(good, top=TOP)
    start = work.track()
    *_, last_good, culprit = commit_each(work, good, good, b"cut", good, bad)
    work.pin()
    work.commit()
    done = work.cli("bisect", start, "HEAD", "--json", "b.json")
    result = work.json("b.json")
    assert (done.returncode, result["first_bad"], result["last_good"]) == (1, culprit, last_good)
    assert "skipped" in [step["mark"] for step in result["steps"]]
    assert f"The first bad commit is {culprit[:8]}" in done.stdout


def test_a_model_is_followed_through_its_renames(work):
    work.single(graphs.dense(), top=TOP)
    start = work.track()
    work.suite(f"{TOP}\n[models.second]\npath = 'm.onnx'")
    _, culprit = commit_each(work, graphs.dense(), graphs.dense(seed=1))
    work.suite(f"{TOP}\n[models.third]\npath = 'm.onnx'")
    work.commit()
    assert search(start, "HEAD").first_bad == culprit


def test_a_skipped_neighbour_leaves_several_suspects(work):
    work.single(graphs.dense(), top=TOP)
    start = work.track()
    suspects = commit_each(work, b"cut", graphs.dense(seed=1))
    result = search(start, "HEAD")
    assert (result.first_bad, result.suspects) == (None, suspects)


@pytest.mark.real
def test_a_hang_is_traced(work):
    work.single(graphs.unary("Sin"), top=TOP)
    start = work.track()
    _, culprit = commit_each(work, graphs.unary("Sin"), graphs.endless_loop())
    assert search(start, "HEAD", timeout=3).first_bad == culprit


def test_a_slowdown_is_traced(work):
    work.single(graphs.residual(2), top=TOP)
    start = work.track()
    culprit, _ = commit_each(work, *[graphs.residual(2, idle=10)] * 2)
    assert search(start, "HEAD", only="latency").first_bad == culprit


def test_no_step_is_said_to_be_none(work):
    work.single(graphs.dense(), top=TOP)
    start = work.track()
    work.commit()
    result = search(start, "HEAD")
    assert (result.exit_code, result.first_bad) == (ExitCode.OK, None)
    assert "There is no step" in result.conclusion
    with pytest.raises(InputError, match="older, good commit first"):
        search("HEAD", start)


@pytest.mark.real
def test_the_first_bad_release_is_named(work, old_python):
    work.write("m.onnx", graphs.padded_max_pool())
    result = search("onnxruntime==1.18.0", "onnxruntime==1.20.1", "m.onnx")
    assert result.first_bad == "onnxruntime==1.20.0"
    assert result.confirmation.base.is_right and not result.confirmation.head.is_right
