"""The asv environment type `inferpace`, loaded through `plugins` in `asv.conf.json`.

asv's own types install the project at every switch of commit, into one checkout that concurrent
runs share, and leave removed requirements behind. This one exports each commit to a private folder,
takes its runtimes from its `runtimes.txt`, and keeps the harness the same for all commits.
"""

import atexit
import os
import shutil
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.environment import Environment

from inferpace.asv_driver import guards
from inferpace.asv_driver.stage import STAGE_VARIABLE, Axes, Stage
from inferpace.errors import InputError
from inferpace.plan.commits import Commits
from inferpace.progress import Progress
from inferpace.suite.project import SUITE_FILE
from inferpace.system import machine
from inferpace.system.scratch import scratch_folder

_STAGES_KEPT = 2
"""`asv continuous` goes back and forth between two commits."""


def setup() -> None:
    """Put the guards in place. asv calls this once it has imported the plug-in."""
    arguments = guards.invocation()
    guards.refuse_blind_rounds(arguments)
    guards.judge_only_selected_cells(arguments)
    guards.expand_the_results_folder()
    guards.file_results_by_hardware(arguments)


def _say_now(message: str) -> None:
    """asv ends a line only when the next begins, and CI logs show whole lines."""
    log.info(message)
    log.flush()


class _Logged(Progress):
    def announce(self, activity: str) -> None:
        log.info(activity)


class InferpaceEnvironment(Environment):  # type: ignore[misc]
    """asv's environment for inferpace: installing a commit in it prepares that commit's stage."""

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
        self._stages: dict[str, Stage] = {}
        self._held: ExitStack | None = None
        # The driver's name keeps its files and graphs apart from the command line's, and keeps
        # `--quick` from overwriting real results.
        quick = getattr(guards.invocation(), "quick", False)
        self._requirements = {"driver": "asv-quick" if quick else "asv"}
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
        return next(reversed(self._stages), None)

    def check_presence(self) -> bool:
        return self._held is not None

    def create(self) -> None:
        """Claim the machine and a scratch folder until asv exits, and fix the axes."""
        if self._held:
            return
        try:
            self._commits = Commits.here(Path(SUITE_FILE))
            self._axes = Axes.of(self._commits.working_tree)
        except InputError as error:
            raise util.UserError(str(error)) from None
        self._held = ExitStack()
        atexit.register(self._held.close)
        self._held.enter_context(machine.exclusively(_say_now))
        self._scratch = self._held.enter_context(scratch_folder())

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        known = commit_hash in self._stages
        stage = self._stages.pop(commit_hash) if known else self._stage(commit_hash)
        self._stages[commit_hash] = stage  # The last one is the one that is installed.
        while len(self._stages) > _STAGES_KEPT:
            shutil.rmtree(self._stages.pop(next(iter(self._stages))).folder)

    def run(self, args: list[str], **kwargs: Any) -> Any:
        stage = self._stages[next(reversed(self._stages))]
        variables = dict(kwargs.pop("env", os.environ)) | {STAGE_VARIABLE: str(stage.folder)}
        return util.check_output([sys.executable, *args], env=variables, **kwargs)

    def _stage(self, commit: str) -> Stage:
        """A commit that cannot be prepared still gets a stage, whose benchmarks fail with why."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            project = self._commits.project(commit, folder)
            stage = Stage.prepare(project, self._axes, folder, _Logged())
        except InputError as error:
            stage = Stage(folder, self._axes, mistakes=dict.fromkeys(self._axes.models, str(error)))
        for cell, _, reason in stage.failures:
            log.warning(f"{cell} cannot be measured: {reason}")
            # If nothing of a model ran on either side, asv would take that for no change.
            if all(plan.cell.model != cell.model for plan in stage.plans):
                stage.mistakes[cell.model] = reason
        stage.save()
        return stage
