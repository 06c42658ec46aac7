"""A history of ratios: the series shows what the commits did, whatever the machine did."""

import shutil
import sys
from itertools import count

import pytest

import graphs
import inferpace
import scripted
from inferpace.commands.history import history
from inferpace.commands.merge import merge
from inferpace.errors import Status
from inferpace.history.alerts import AlertKind
from inferpace.history.reading import History
from inferpace.history.scanning import find_alerts
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.suite.project import Project
from inferpace.system.requirements import RequirementLine
from scripted import Script, follow

pytestmark = pytest.mark.scripted

TOP = "backends = ['onnxruntime']\nthreads = 1\n"
ONLY = "latency,drift"


class Repository:
    def __init__(self, work, monkeypatch):
        self.work, self._patch, self._exports = work, monkeypatch, count()
        work.single(graphs.chain(100), top=TOP)
        self.commits = [work.track()]

    def commit(self, nodes=None):
        """Commit a new export with so many nodes, or no change."""
        if nodes:
            self.work.write("m.onnx", graphs.chain(nodes, str(next(self._exports))))
        self.commits.append(self.work.commit())

    def machine(self, slowness):
        self._patch.setitem(scripted.SLOWNESS, "onnxruntime", slowness)

    def fill(self, revisions="HEAD", only=ONLY, **options):
        return history(parse_options(only=only, **options), revisions, Progress()).cells

    def run(self, only=ONLY):
        (cell,) = self.work.run(only=only).cells
        return cell

    def series(self, metric="latency"):
        (series,) = History.read(Project.find(), Progress()).series
        values = series.metrics[metric].values
        return pytest.approx((values / values[0]).tolist(), rel=1e-3)

    def alerts(self):
        place = self.commits.index
        return [
            (one.kind, place(one.before.hash), place(one.after.hash), one.gradual)
            for one in find_alerts(History.read(Project.find(), Progress()))
        ]


def step(after):
    return AlertKind.CONFIRMED, after - 1, after, False


@pytest.fixture
def repository(work, monkeypatch):
    return Repository(work, monkeypatch)


def test_steps_are_confirmed_at_their_commits_on_a_machine_that_swings(repository):
    for nodes, slowness in [(None, 1), (100, 3), (105, 1), (None, 5), (105, 2), (118, 1)]:
        repository.commit(nodes)
        repository.machine(slowness)
        repository.fill()
    assert repository.series() == [1, 1, 1, 1.05, 1.05, 1.05, 1.18]
    assert sorted(repository.alerts()) == [step(3), step(6)]


def test_a_step_is_confirmed_in_every_metric_and_not_only_the_first(repository):
    repository.commit(200)
    _, cell = repository.fill(only="latency,throughput")
    (link,) = cell.history.links
    assert {name: change.verdict for name, change in link.changes.items()} == dict.fromkeys(
        ["latency", "throughput_sync", "throughput_async"], "worse"
    )
    assert repository.alerts() == [step(1)]


def test_an_unchanged_cell_is_checked_and_timed_only_if_all_are_asked_for(repository):
    repository.commit()
    first, second = repository.fill()
    assert (first.finding, second.finding) == (None, "unchanged")
    assert second.is_right and "latency" not in second.metrics
    assert second.fingerprint == first.fingerprint
    repository.commit()
    repository.machine(9)
    (third,) = repository.fill(times_unchanged=True)
    assert third.metrics["latency"].value > 5 * first.metrics["latency"].value
    assert repository.series() == [1, 1, 1]


def test_an_unchanged_cell_still_shows_its_fault(repository, monkeypatch):
    repository.fill()
    repository.commit()
    follow(monkeypatch, lambda _: Script(error=1))
    (cell,) = repository.fill()
    assert (cell.finding, cell.status) == ("unchanged", Status.DRIFTED)
    assert [kind for kind, *_ in repository.alerts()] == [AlertKind.DRIFTED]


def test_a_known_issue_still_excuses_a_cell_that_is_compared(repository, monkeypatch):
    known = "known = { model = 'm', reason = 'rounds badly' }"
    repository.work.single(graphs.chain(100), top=TOP + known)
    repository.commit()
    repository.commit(100)
    follow(monkeypatch, lambda _: Script(error=1))
    *_, cell = repository.fill()
    assert cell.history.links and cell.status is Status.KNOWN


def test_a_run_on_a_busy_machine_keeps_its_raw_time_out_of_the_series(repository):
    calm = repository.run()
    repository.commit()
    repository.machine(9)
    busy = repository.run()
    repository.commit(110)
    repository.run()
    assert (repository.series(), repository.alerts()) == ([1, 1, 1.1], [step(2)])
    index = History.read(Project.find(), Progress()).index
    raw = index.raw[busy.machine, busy.cell]["latency"][1]
    assert raw == busy.metrics["latency"].value > 5 * calm.metrics["latency"].value
    repository.work.report()
    (page,) = repository.work.root.glob(".asv/report/cells/*.html")
    assert f"{busy.machine}, raw" in page.read_text()


@pytest.mark.exhaustive
def test_many_small_changes_are_one_creep_until_they_are_undone(repository):
    for nodes in range(101, 111):
        repository.commit(nodes)
    repository.fill()
    assert repository.alerts() == [(AlertKind.CONFIRMED, 0, 10, True)]
    for nodes in (108, 106, 104, 102, 100):
        repository.commit(nodes)
    repository.fill()
    assert repository.alerts() == []


def test_the_noise_of_a_few_slow_compiles_is_not_chained(repository, monkeypatch):
    def is_head(plan):
        return repository.commits[-1] in plan.config.model

    follow(monkeypatch, lambda plan: Script(compile=5.3 if is_head(plan) else 5))
    for _ in range(3):
        repository.commit(100)
        repository.fill(only="latency,compile")
    assert repository.series("compile") == [1] * 4


@pytest.mark.exhaustive
def test_the_errors_of_many_ratios_do_not_pile_up(repository, monkeypatch):
    load = scripted.ScriptedBackend.compile

    def biased(self, config, inputs):
        values = load(self, config, inputs)
        self._nanoseconds *= 1.01 if repository.commits[-1] in config["model"] else 1
        self._nanoseconds = round(self._nanoseconds)
        return values

    monkeypatch.setattr(scripted.ScriptedBackend, "compile", biased)
    for _ in range(8):
        repository.commit(100)
        repository.fill()
    levels = repository.series().expected
    assert max(levels) < 1.035 and repository.alerts() == []


def test_a_step_that_is_made_good_is_no_longer_listed(repository):
    for nodes in (120, None, 100):
        repository.commit(nodes)
    repository.fill(only=None)
    assert (repository.series(), repository.alerts()) == ([1, 1.2, 1.2, 1], [])


def test_commits_may_be_filled_in_before_and_between_those_that_have_results(repository):
    for nodes in (None, 105, None, 105, 118):
        repository.commit(nodes)
    repository.run()
    repository.machine(4)
    repository.fill(repository.commits[0])
    assert repository.alerts() == [(AlertKind.CONFIRMED, 0, 5, False)]
    repository.fill()
    assert repository.series() == [1, 1, 1.05, 1.05, 1.05, 1.18]
    assert sorted(repository.alerts()) == [step(2), step(5)]


def test_a_metric_that_is_asked_for_later_gets_a_series_of_ratios_too(repository):
    repository.commit(110)
    repository.fill()
    repository.fill(repository.commits[0], only="latency,throughput")
    repository.machine(4)
    repository.fill(only="latency,throughput")
    assert repository.series("throughput_sync") == [1, 1.1]


def test_a_version_that_cannot_be_had_starts_a_marked_stretch(repository, monkeypatch):
    repository.fill()
    repository.commit(100)
    repository.machine(3)
    gone = repository.commits[0]
    follow(monkeypatch, lambda p: Script(Status.UNAVAILABLE if gone in p.config.model else None))
    (cell,) = repository.fill()
    assert f"{gone[:8]} gives no ratio: it is unavailable now" in cell.history.restart
    (alert,) = find_alerts(History.read(Project.find(), Progress()))
    assert alert.kind is AlertKind.SUSPECTED
    assert any(change.startswith("restart from raw times") for change in alert.changes)


def test_a_release_that_the_requirements_leave_open_is_part_of_the_fingerprint(
    repository, monkeypatch
):
    repository.fill()
    repository.commit()
    follow(monkeypatch, lambda _: Script(version="2"))
    (cell,) = repository.fill()
    assert cell.finding is None and cell.history.restart and "latency" in cell.metrics


def test_an_existing_interpreter_is_unchanged_only_within_one_command(repository):
    repository.work.single(
        graphs.chain(100), top=f"{TOP}interpreters.onnxruntime = '{sys.executable}'"
    )
    repository.commit()
    repository.commit()
    since = f"{repository.commits[0]}.."
    assert [cell.finding for cell in repository.fill(since)] == [None, "unchanged"]
    assert repository.work.continuous(only=ONLY).cells[0].finding == "unchanged"
    repository.commit()
    repository.machine(3)
    (cell,) = repository.fill(since)
    assert cell.finding is None and cell.history.restart
    assert repository.alerts() == [(AlertKind.SUSPECTED, 2, 3, False)]


def test_only_the_cells_of_a_changed_runtime_change(work):
    work.single(graphs.chain(3), top="backends = ['onnxruntime', 'opencv']")
    work.track()
    lines = (work.root / "runtimes.txt").read_text().replace("onnxruntime==", "onnxruntime>=")
    work.write("runtimes.txt", lines)
    work.commit()
    assert [cell.summary for cell in work.continuous(only=ONLY).cells] == ["same", "unchanged"]


def test_other_shapes_are_another_job_whose_time_is_not_carried_over(work, monkeypatch):
    repository = Repository(work, monkeypatch)
    for rows in (1, 4):
        work.single(graphs.chain(100, rows="n"), top=TOP, keys=f"shape = '[{rows},32]'")
        work.pin()
        repository.commit()
    _, cell = repository.fill(f"{repository.commits[0]}..")
    assert "other shapes" in cell.history.restart
    assert repository.series().expected == pytest.approx([1, 4], rel=0.01)


def test_unchanged_results_that_were_made_apart_and_merged_raise_no_alert(repository, tmp_path):
    repository.run()
    shutil.move("results", tmp_path / "elsewhere")
    repository.commit()
    repository.machine(9)
    repository.run()
    merge(Project.find(), [tmp_path / "elsewhere"], Progress())
    assert repository.series().expected[1] > 5 and repository.alerts() == []


def test_a_run_that_is_interrupted_while_it_is_linked_keeps_its_cells(repository, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    repository.run()
    repository.commit(110)
    monkeypatch.setattr("inferpace.history.linking.compare_cell", interrupt)
    with pytest.raises(KeyboardInterrupt):
        repository.run()
    assert [cell.commit for cell in inferpace.load_results("results").cells] == repository.commits


def test_a_time_on_the_other_versions_inputs_is_not_taken_for_the_cells_own(repository):
    (old,) = repository.fill()
    repository.work.single(graphs.chain(100, rows="n"), top=TOP, keys="shape = '[4,32]'")
    repository.work.pin()
    repository.commit()
    (new,) = repository.fill()
    assert new.metrics["latency"].value == pytest.approx(4 * old.metrics["latency"].value, rel=0.01)


def test_a_comparison_under_a_new_runtime_does_not_clear_that_runtimes_step(
    repository, monkeypatch
):
    repository.fill()
    repository.commit(100)
    repository.machine(3)
    follow(monkeypatch, lambda _: Script(version="2"))
    repository.fill()
    assert repository.alerts() == [(AlertKind.SUSPECTED, 0, 1, False)]


def test_a_restart_on_a_quieter_machine_does_not_undo_a_confirmed_step(repository, monkeypatch):
    repository.machine(5)
    repository.commit(112)
    repository.fill()
    repository.commit()
    repository.machine(1)
    follow(monkeypatch, lambda _: Script(version="2"))
    repository.fill()
    assert repository.alerts() == [step(1)]


def test_the_latest_run_keeps_the_cells_that_were_not_timed_again(work):
    top = "backends = ['onnxruntime', 'opencv']\n"
    work.single(graphs.chain(3), top=top)
    work.track()
    work.single(graphs.chain(3), top=top + "options.onnxruntime.enable_mem_pattern = false")
    work.commit()
    history(parse_options(only=ONLY), "HEAD", Progress())
    (records,) = History.read(Project.find(), Progress()).index.runs.values()
    assert [(one.backend, "latency" in one.metrics) for one in records] == [
        ("onnxruntime", True),
        ("opencv", True),
    ]


def test_a_folder_of_wheels_counts_by_its_contents(tmp_path):
    def identity(folder, content):
        (tmp_path / folder / "wheels").mkdir(parents=True)
        (tmp_path / folder / "wheels/a.whl").write_text(content)
        return RequirementLine.parse("-f wheels", tmp_path / folder).identity

    assert identity("here", "one") == identity("there", "one") != identity("later", "two")
