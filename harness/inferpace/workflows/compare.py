"""`inferpace compare` and `inferpace continuous`."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from inferpace import machine
from inferpace.backends import BACKENDS
from inferpace.errors import InputError, about
from inferpace.metrics import END_TO_END, Metric
from inferpace.results.comparison import Comparison
from inferpace.results.identity import Identity
from inferpace.results.records import Record, raw_readings
from inferpace.suite.checks import Parity
from inferpace.suite.project import Project, require_models
from inferpace.workflows.commits import Commits
from inferpace.workflows.duel import duel
from inferpace.workflows.gaps import saving, uncompared
from inferpace.workflows.matching import Match, match_backends, match_models, match_sides
from inferpace.workflows.progress import Progress
from inferpace.workflows.selecting import Request, Selection, select
from inferpace.workflows.sides import Side


def compare(request: Request, base: list[str], head: list[str], progress: Progress) -> Comparison:
    """Two sets of runtimes or two backends on the same models or, without any, two models."""
    project = Project.find(request.suite)
    if not (base or head) and len(request.models) != 2:
        raise InputError("Give two models to compare, or two runtimes with --base and --head.")
    parity = parity_of(base, head, request.bounds)
    if request.bounds and not request.judged:
        raise InputError("--bound is about outputs. Add drift to --only.")
    with machine.exclusively(progress.announce), tempfile.TemporaryDirectory() as scratch:
        selection = select(project, request)
        if not (base or head):
            selection = sharing_a_baseline(selection)
        side = Side.of(
            "current runtimes", selection, Path(scratch), progress.announce, judged=request.judged
        )
        side = side.under(list(request.runtimes))
        if parity:
            before, after = replace(side, label=parity.base), replace(side, label=parity.head)
            matches = match_backends(side, parity)
        elif base or head:
            before, after = runtime_sides(side, base, head)
            matches = match_sides(before, after, judge=before)
        else:
            side = side.on(side.runtimes.named)
            before, after = (replace(side, label=typed) for typed in request.models)
            matches = match_models(side, selection.models[0], selection.models[-1])
        return Referee(request, project, progress, "compare").compare(before, after, matches)


def continuous(
    request: Request, base: str, head: str | None, progress: Progress, *, accept_baseline: bool
) -> Comparison:
    """Two commits. Without a head, the working tree as it is."""
    commits = Commits.here(request.suite)
    first, last = commits.repository.resolve(base), head and commits.repository.resolve(head)
    announce, judged = progress.announce, request.judged
    with (
        machine.exclusively(announce),
        commits.side(first, request, announce, judged=judged) as before,
        commits.side(last, request, announce, judged=judged) as after,
    ):
        require_models(request.models, before.selection.project, after.selection.project)
        matches = match_sides(before, after, judge=None if accept_baseline else before)
        project = commits.working_tree
        if not (last or commits.repository.uncommitted(project.consulted, but=project.results)):
            after = replace(after, commit=commits.repository.head())
        return Referee(request, project, progress, "continuous").compare(before, after, matches)


def runtime_sides(side: Side, base: list[str], head: list[str]) -> tuple[Side, Side]:
    before, after = side.under(base), side.under(head)
    first, second = before.runtimes.named, after.runtimes.named
    backends = first & second or first | second
    return before.on(backends), after.on(backends)


class Referee:
    """Plays matches and records them."""

    def __init__(
        self, request: Request, project: Project, progress: Progress, command: str
    ) -> None:
        self._request, self._progress = request, progress
        self._machine = Identity.here(project.results, request.machine)
        self._record = Record(
            project.results, self._machine, command=command, arguments=request.overrides()
        )

    def compare(
        self,
        base: Side,
        head: Side,
        matches: Sequence[Match],
        wanted: Collection[Metric] | None = None,
    ) -> Comparison:
        wanted = wanted or self._request.wanted()
        contested = [m for m in matches if sum(not trial.failure for trial in m.trials) == 2]
        staged = any(trial.entry and trial.entry.pictures for m in contested for trial in m.trials)
        gated = [m for m in wanted if m.gate and (staged or m is not END_TO_END)]
        tests = len(contested) * len(gated)
        sides = {
            role: {"label": side.label, "commit": side.commit}
            for role, side in (("base", base), ("head", head))
        }
        name, pairs = self._machine.name, []
        gaps: list[str] = []
        self._progress.expect(len(matches))
        for match in matches:
            self._progress.announce(f"Comparing {match.cell}")
            with about(match.cell.model):
                pair = duel(match, wanted, tests, lambda n: self._progress.detail(f"pair {n}"))
            raw = {"processes": raw_readings(pair.head), "base_processes": raw_readings(pair.base)}
            with saving(gaps):
                self._record.append([pair.to_json(name) | {"sides": sides} | raw])
            pairs.append(pair)
            self._progress.advance()
        named = head.selection.devices if self._request.devices else []
        gaps += uncompared(pairs, named, wanted)
        return Comparison(base.label, head.label, pairs, gaps, name, self._record.path)


def parity_of(base: list[str], head: list[str], bounds: Sequence[str]) -> Parity | None:
    """None unless the two sides are backends."""
    names = [text.lower() for text in (*base, *head)]
    if not (len(base) == len(head) == 1 and set(names) <= set(BACKENDS)):
        if bounds:
            raise InputError("--bound is for two backends, as in --base openvino --head opencv.")
        return None
    try:
        sizes = {name: float(size) for name, _, size in (text.rpartition("=") for text in bounds)}
        return Parity(
            base=names[0],
            head=names[1],
            max_abs=sizes[""] if list(sizes) == [""] else sizes or None,
        )
    except ValueError:
        raise InputError("Write --bound as 1e-6, or once for each output as NAME=1e-6.") from None


def sharing_a_baseline(selection: Selection) -> Selection:
    """Make the last model a variant of the first."""
    suite = selection.project.suite
    original, head = suite.original_of(selection.models[0]), selection.models[-1]
    if len(selection.models) > 2:
        raise InputError(f"Name just two of {', '.join(selection.models)}.")
    if head == original:
        return selection
    changes: dict[str, object] = {"variant_of": original}
    if head in selection.off_suite:
        # A file has no settings of its own, and any difference would show as a change.
        base = suite.models[selection.models[0]]
        changes |= {
            "options": base.options,
            "tolerance": base.tolerance,
            "end_to_end": base.end_to_end,
        }
    models = suite.models | {head: suite.models[head].model_copy(update=changes)}
    project = replace(selection.project, suite=suite.model_copy(update={"models": models}))
    return replace(selection, project=project)
