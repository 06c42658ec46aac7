"""The asv environment type `inferpace`, loaded through `plugins` in `asv.conf.json`.

asv would start a process for each benchmark, cell, round and commit, and compare times that are
minutes apart. This environment starts none of them: it measures as the command line does, with the
same harness for all commits, and answers each of asv's questions from that.
"""

import atexit
import json
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.console import log
from asv.environment import Environment

from inferpace.asv_driver import guards
from inferpace.asv_driver.answers import Answerer
from inferpace.asv_driver.selection import Questions
from inferpace.errors import InputError
from inferpace.history.linking import Linker
from inferpace.history.points import PointIndex
from inferpace.plan.commits import Commits, KeptSides
from inferpace.plan.options import Options
from inferpace.progress import Progress
from inferpace.results.identity import Identity
from inferpace.results.records import RecordWriter
from inferpace.suite.project import SUITE_FILE, require_models
from inferpace.system import machine
from inferpace.system.scratch import scratch_folder


@dataclass
class _Call:
    """What asv finds out about its call, and tells no environment."""

    machine: Identity | None = None
    selection: Questions = field(default_factory=lambda: Questions({}))
    commits: list[str] = field(default_factory=list)


_call = _Call()


def setup() -> None:
    """Put the guards in place. asv calls this once it has imported the plug-in."""
    arguments = guards.invocation()
    guards.judge_only_selected_cells(arguments)
    guards.expand_the_results_folder()
    guards.file_results_by_hardware(arguments, partial(setattr, _call, "machine"))
    discover = Benchmarks.discover

    def noted(conf: Any, repo: Any, environments: Any, commits: list[str], **options: Any) -> Any:
        benchmarks = discover(conf, repo, environments, commits, **options)
        if "steps" in arguments and len(commits) > 1:
            _sort_oldest_first(commits)  # This is `asv run`, which goes on with this very list.
        _call.selection, _call.commits = Questions.of(benchmarks), commits
        return benchmarks

    Benchmarks.discover = noted


def _sort_oldest_first(commits: list[str]) -> None:
    """Sort asv's commits in place. It starts with the newest, and a history is built in order."""
    places = {commit.hash: place for place, commit in enumerate(_claimed()[0].repository.log())}
    commits.reverse()  # Those of other branches stay in this order.
    commits.sort(key=lambda commit: places.get(commit, len(places)))


class _Logged(Progress):
    def announce(self, activity: str) -> None:
        log.info(activity)
        log.flush()  # asv ends a line only when the next begins, and CI logs show whole lines.


@cache
def _claimed() -> tuple[Commits, Path]:
    """The repository, and a scratch folder. That and the machine are held until asv exits."""
    try:
        commits = Commits.here(Path(SUITE_FILE))
        require_models([], commits.working_tree)
        held = ExitStack()
        atexit.register(held.close)
        held.enter_context(machine.exclusively(_Logged().announce))
    except InputError as error:
        raise util.UserError(str(error)) from None
    return commits, held.enter_context(scratch_folder())


class InferpaceEnvironment(Environment):  # type: ignore[misc]
    """asv's environment for inferpace. Nothing is installed in it."""

    tool_name = "inferpace"
    matches_python_fallback = False

    def __init__(
        self, conf: Any, python: str, requirements: dict[str, str], tagged_env_vars: Any
    ) -> None:
        if requirements or python != sysconfig.get_python_version():
            raise util.UserError(
                "inferpace takes its runtimes from runtimes.txt and its Python from asv's own. "
                "Remove `pythons` and the matrix's requirements from asv.conf.json."
            )
        self._arguments, self._commit = vars(guards.invocation()), ""
        self._is_compared = "base" in self._arguments
        self._is_quick = bool(self._arguments.get("quick")) and not self._is_compared
        # The driver's name keeps its files and graphs apart from the command line's, and keeps
        # `--quick` from overwriting real results.
        self._requirements = {"driver": "asv-quick" if self._is_quick else "asv"}
        super().__init__(conf, python, self._requirements, tagged_env_vars)

    def __getstate__(self) -> object:
        raise util.UserError("inferpace measures one thing at a time. Leave out --parallel.")

    @property
    def name(self) -> str:
        variables = map("".join, sorted(self.env_vars.items()))
        words = [self._requirements["driver"], f"py{self.python}", *variables]
        return str(util.sanitize_filename("-".join(words)))

    @property
    def installed_commit_hash(self) -> str | None:
        return self._commit or None

    def check_presence(self) -> bool:
        return False

    def create(self) -> None:
        _claimed()

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        self._commit = commit_hash

    def run(self, args: list[str], **kwargs: Any) -> Any:
        """Answer for one of our benchmarks. Any other command gets its process."""
        if args[1:2] != ["run"] or args[3] not in _call.selection.questions:
            return util.check_output([sys.executable, *args], **kwargs)
        *_, name, _, _, result_file = args
        metric, cell = _call.selection.questions[name]
        try:
            with self._as_asked():
                value = self._answers.value(self._commit, cell, metric)
                result = self._answers.result(self._commit, cell)
        except InputError as error:
            log.warning(str(error))
            return str(error), "", 1
        Path(result_file).write_text(json.dumps(value), encoding="utf-8")
        return f"{result.status}: {result.reason}" if result and result.reason else "", "", 0

    @cached_property
    def _answers(self) -> Answerer:
        (commits, scratch), selection, progress = _claimed(), _call.selection, _Logged()
        (folder := scratch / self.name).mkdir()
        sides = KeptSides(commits, Options(), folder, progress)
        results = commits.working_tree.results
        identity = _call.machine or Identity.here(results)
        # What ran under other variables or on fewer cores is not the cell that the history has.
        is_apart = self._is_quick or self.env_vars or self._cores
        points = PointIndex(commits.repository, None if is_apart else results)
        head, *others = _call.commits
        bases = {head: others[0]} if self._is_compared and others != [head] else {}
        linker = None if self._is_quick else Linker(sides, points, identity.name, progress, bases)
        is_kept = not (is_apart or self._arguments.get("dry_run"))
        record = RecordWriter(results, identity, command="asv") if is_kept else None
        asked, factor = (selection.cells, selection.wanted), self._arguments.get("factor", 1)
        return Answerer(sides, linker, record, progress, *asked, bases, factor)

    @property
    def _cores(self) -> list[int] | None:
        return (self._arguments.get("attribute") or {}).get("cpu_affinity")

    @contextmanager
    def _as_asked(self) -> Iterator[None]:
        """Give this process the matrix's variables and `--cpu-affinity`, for workers to inherit."""
        before = dict(os.environ)
        os.environ.update(self.env_vars)
        if self._cores:
            os.sched_setaffinity(0, self._cores)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
