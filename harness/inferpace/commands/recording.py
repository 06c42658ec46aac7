"""Playing the matches of a comparison, and recording them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from inferpace.errors import about
from inferpace.metrics import END_TO_END, Metric
from inferpace.plan.comparisons import ComparisonPlan
from inferpace.plan.resolving import Options
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.results.comparison import ComparisonResult, Interrupted
from inferpace.results.identity import Identity
from inferpace.results.inconclusive import saving, uncompared
from inferpace.results.records import Record, raw_readings
from inferpace.runner.comparing import duel
from inferpace.suite.project import Project


class Referee:
    def __init__(
        self,
        request: Options,
        project: Project,
        progress: Progress,
        command: str,
        notes: Sequence[str] = (),
    ) -> None:
        self._request, self._progress, self._notes = request, progress, tuple(notes)
        self._machine = Identity.here(project.results, request.machine)
        self._record = Record(
            project.results, self._machine, command=command, arguments=request.overrides()
        )

    def compare(
        self,
        base: Side,
        head: Side,
        matches: Sequence[ComparisonPlan],
        wanted: Collection[Metric] | None = None,
    ) -> ComparisonResult:
        wanted = wanted or self._request.wanted()
        contested = [m for m in matches if sum(not trial.failure for trial in m.trials) == 2]
        staged = any(trial.entry and trial.entry.images for m in contested for trial in m.trials)
        gated = [m for m in wanted if m.gate and (staged or m is not END_TO_END)]
        tests = len(contested) * len(gated)
        sides = {
            role: {"label": side.label, "commit": side.commit}
            for role, side in (("base", base), ("head", head))
        }
        name, record = self._machine.name, self._record
        result = ComparisonResult(base.label, head.label, [], [], name, record.path, self._notes)
        self._progress.expect(len(matches))
        try:
            for match in matches:
                self._progress.announce(f"Comparing {match.cell}")
                with about(match.cell.model):
                    pair = duel(match, wanted, tests, lambda n: self._progress.detail(f"pair {n}"))
                raw = {
                    "processes": raw_readings(pair.head),
                    "base_processes": raw_readings(pair.base),
                }
                with saving(result.unanswered):
                    record.append([pair.to_json(name) | {"sides": sides} | raw])
                result.pairs.append(pair)
                self._progress.advance()
        except KeyboardInterrupt:
            done = f"{len(result.pairs)} of {len(matches)} cells"
            result.unanswered.append(f"it was interrupted after {done}")
            raise Interrupted(replace(result, incomplete=True)) from None
        named = head.selection.devices if self._request.devices else []
        result.unanswered.extend(uncompared(result.pairs, named))
        return result
