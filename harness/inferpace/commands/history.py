"""`inferpace history`: measure the commits of a range that have no results yet."""

from collections import defaultdict

from inferpace.cells import Cell
from inferpace.errors import InputError, Status
from inferpace.history.linking import Linker
from inferpace.history.points import PointIndex
from inferpace.plan.cells import plan_cell
from inferpace.plan.commits import Commits, KeptSides, NoSuiteYet
from inferpace.plan.options import Options
from inferpace.plan.resolving import ResolvedSuite, resolve
from inferpace.progress import Progress
from inferpace.results.asv_writer import AsvFiles, asv_config_path
from inferpace.results.identity import Identity
from inferpace.results.inconclusive import unmeasured
from inferpace.results.records import RecordWriter, read_records
from inferpace.results.run import CommitVisit, HistoryResult
from inferpace.runner.measuring import measure
from inferpace.runner.ranking import ranked
from inferpace.suite.project import require_models
from inferpace.system import machine
from inferpace.system.scratch import scratch_folder


def history(options: Options, revisions: str, progress: Progress) -> HistoryResult:
    """Measure what the history lacks at each commit of a range, the oldest first."""
    commits = Commits.here(options.suite)
    require_models(options.models, commits.working_tree)
    # The history's axes are today's, so today's suite says which cells to look for.
    today = resolve(commits.working_tree, options)
    _require_a_history(today)
    repository = commits.repository
    visits = [CommitVisit(one, repository.subject(one)) for one in repository.commits(revisions)]
    with machine.exclusively(progress.announce), scratch_folder() as scratch:
        filler = _Filler(commits, KeptSides(commits, options, scratch, progress), today, progress)
        for number, visit in enumerate(visits, 1):
            try:
                filler.fill(visit, f"Commit {visit.commit[:8]}, {number} of {len(visits)}")
                visit.unanswered = unmeasured(visit.cells)
            except NoSuiteYet:
                visit.remark = "before the suite"
            except InputError as error:
                visit.unanswered = [str(error)]
    return HistoryResult(visits)


def _require_a_history(today: ResolvedSuite) -> None:
    if today.departures:
        raise InputError(f"The history holds the suite's own cells, but {today.departures[0]}.")
    root = today.project.root
    if why := AsvFiles.absent(root):
        config = asv_config_path(root)
        first = f"Move that {config.name} away, then run" if config.exists() else "Run"
        raise InputError(f"There can be no history, as {why}. {first} `inferpace init` in {root}.")


class _Filler:
    def __init__(
        self, commits: Commits, sides: KeptSides, today: ResolvedSuite, progress: Progress
    ) -> None:
        self._commits, self._sides, self._today, self._progress = commits, sides, today, progress
        results = today.project.results
        self._machine = Identity.here(results, today.options.machine)
        self._files = AsvFiles(today.project.root)
        self._record = RecordWriter(results, self._machine, command="history")
        points = PointIndex(commits.repository, results)
        self._linker = Linker(sides, points, self._machine.name, progress)
        # In asv's files, these look like cells and metrics that were never tried.
        self._known_not_to_run: set[tuple[str | None, Cell]] = set()
        self._without_figure: dict[tuple[str | None, Cell], set[str]] = defaultdict(set)
        for one in (one for one in read_records(results) if one.machine == self._machine.name):
            if one.status is Status.KNOWN and not one.ran:
                self._known_not_to_run.add((one.commit, one.cell))
            elif one.history:
                self._without_figure[one.commit, one.cell] = set(one.history.tried) - one.tracked

    def fill(self, visit: CommitVisit, activity: str) -> None:
        """Measure the commit's missing models, and add their cells to the visit."""
        commit, today, wanted = visit.commit, self._today, self._today.options.wanted
        date = self._commits.repository.date(commit)
        stored = self._files.load(self._machine.described, commit, date)
        missing = []
        for model in today.models:
            due = [c for c in today.cells(model) if (commit, c) not in self._known_not_to_run]
            lacking = {cell: self._without_figure[commit, cell] for cell in due}
            if due and not self._files.covers(stored, lacking, wanted):
                missing.append(model)
        if not missing:
            return
        self._progress.announce(activity)
        try:
            self._measure(visit, missing)
        finally:
            if visit.cells:
                self._files.add(stored, visit.cells, wanted)

    def _measure(self, visit: CommitVisit, missing: list[str]) -> None:
        options, progress = self._today.options, self._progress
        with self._sides.of(visit.commit) as side:
            names = [name for name in missing if name in side.suite.models]
            models = [[plan_cell(side, cell) for cell in self._today.cells(n)] for n in names]
            if options.is_judged and (unpinned := side.models.first_unpinned(names)):
                raise InputError(f"{unpinned} has no pinned baseline; measure it without drift.")
            progress.expect(len(models))
            for plans in models:
                if options.times_unchanged:
                    timed = ranked(measure(plans, options.wanted, progress, self._machine.name))
                    measured = self._linker.enter(side, timed, options.wanted)
                else:
                    measured = self._linker.measure(side, plans, options.wanted)
                self._record.append([one.record_line(visit.commit) for one in measured])
                visit.cells += [one.result for one in measured]
                progress.advance()
