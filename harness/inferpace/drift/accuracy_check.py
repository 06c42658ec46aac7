"""The check of one model's outputs, an original's or a variant's, against a baseline."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Self

from inferpace.cells import Precision
from inferpace.drift.baseline import Baseline
from inferpace.drift.bounds import TaskErrors
from inferpace.drift.classification import Labels, has_positions
from inferpace.drift.decoders import decoder_of
from inferpace.drift.detection import Detections
from inferpace.drift.findings import TASK, Drift
from inferpace.drift.judging import Pairs, judge, nan_outputs
from inferpace.drift.noise import OutputNoise
from inferpace.drift.ordering import reordered
from inferpace.drift.padding import without_padding
from inferpace.drift.recognising import Assumption
from inferpace.drift.tolerance import (
    FORMATS,
    Tolerance,
    for_another_quantisation,
    for_answers,
    overridden,
    task_tolerance,
    tolerance_for,
)
from inferpace.errors import InputError, suggest
from inferpace.models.functions import Script
from inferpace.suite.checks import Task, ToleranceRule
from inferpace.tensors import Tensors, endless_series, read_series

_INT8_NEAR_TIE = 0.25
_FP32_SCORE_FLOOR = 1e-4


@dataclass(frozen=True)
class AccuracyCheck:
    """A baseline, with the precision, tolerance rules and task by which outputs are judged."""

    baseline: Baseline
    precision: Precision
    rules: tuple[ToleranceRule, ...] = ()
    task: Task | None = None
    script: Script | None = None
    """The task's function: its decoder or its score."""
    is_own: bool = False
    """The baseline is a quantised file's own, from which a run should differ by rounding alone."""
    on_own_inputs: bool = False
    """The inputs are the user's, so the model's answers to them mean something."""
    assumption: Assumption | None = None
    """Without a stated task, the one that the outputs suggest. It holds below FP32."""
    labels_decide: bool = False
    """Whether this file is as good as its original is decided on labelled items."""

    def __post_init__(self) -> None:
        self.require_outputs(rule.output for rule in self.rules if rule.output != TASK)
        if self.task:
            self.require_outputs([self.task.output, *self.task.unordered])

    def require_outputs(self, names: Iterable[str | None]) -> None:
        """Raise InputError for a name that is not among the baseline's outputs."""
        outputs = self.baseline.manifest.outputs
        for name in names:
            if name and name not in outputs:
                raise InputError(f"The baseline has no output '{name}'. {suggest(name, outputs)}")

    def under(self, computed_in: Precision, holds: Callable[[ToleranceRule], bool]) -> Self:
        """The check for one cell: at its precision, with the rules whose conditions it meets."""
        precision = Precision.coarsest(self.precision, computed_in)
        check = replace(self, precision=precision, rules=tuple(filter(holds, self.rules)))
        if self.assumption and check.judges_answers:
            return replace(check, task=self.assumption.task)
        return replace(check, assumption=None)

    @property
    def judges_answers(self) -> bool:
        """Whether it asks what a lower precision did to the model's answers."""
        return self.on_own_inputs and self.precision is not Precision.F32

    @property
    def task_decides(self) -> bool:
        """Whether its task can tell a good file from a bad one where the outputs' values cannot."""
        if not self.task or (self.assumption and self.assumption.is_guess):
            return False
        return self._has_task_errors or self.labels_decide

    def main_output(self) -> str:
        """The output that the task is about."""
        outputs = list(self.baseline.manifest.outputs)
        if self.task and self.task.output:
            return self.task.output
        if len(outputs) > 1:
            raise InputError(
                f"Say which output the task is about: `task.output`, one of {outputs}."
            )
        return outputs[0]

    def left_to_answers(self) -> str | None:
        """The output of a quantised file that is judged by its answers, not by its direction."""
        task, outputs = self.task, self.baseline.manifest.outputs
        if not (task and self._is_requantised and self.judges_answers and self.task_decides):
            return None
        if not (task.output or len(outputs) == 1):
            return None
        name = self.main_output()
        if self.labels_decide:
            return name
        # Where most positions are background, a file could lose all the others with few flips.
        scores = next(read_series(self.baseline.outputs))[name]
        return name if task.kind == "classification" and not has_positions(scores) else None

    def tolerances(self) -> dict[str, Tolerance]:
        """The tolerance of each output and of the task, after the suite's rules."""
        outputs, task = self.baseline.manifest.outputs, self.task
        by_slice = self.baseline.slices()
        found = {n: tolerance_for(outputs[n], self.precision, by_slice.get(n)) for n in outputs}
        if self._is_requantised:
            found = {name: for_another_quantisation(one) for name, one in found.items()}
        if name := self.left_to_answers():
            # Logits that only seem to exclude each other may all shift, which no softmax shows.
            length = found[name].length if self.assumption and not outputs[name].is_share else None
            found[name] = Tolerance(
                length=length, size_may_vary=found[name].size_may_vary, skipped=found[name].skipped
            )
        if task and task.kind == "embedding" and not self.assumption:
            default = task_tolerance(task.kind, self.precision)
            cosine = overridden(default, TASK, self.precision, self.rules).cosine
            found[self.main_output()] = replace(found[self.main_output()], cosine=cosine)
        elif task and self._has_task_errors:
            found[TASK] = self._task_tolerance(task.kind)
        found = {name: overridden(t, name, self.precision, self.rules) for name, t in found.items()}
        for name, output in outputs.items():
            if _is_disputed(output, found[name]):
                found[name] = Tolerance(skipped=True)
        if task and any(found[n].skipped for n in ([task.output] if task.output else outputs)):
            found.pop(TASK, None)
        return found

    def pairs(
        self,
        results: Path,
        inputs: Path,
        reference: Path | None = None,
        positions: Iterable[int] = (),
    ) -> Pairs:
        """The expected and actual outputs for `results`: one or more passes over the samples.

        With `positions`, only those results are taken. They must start a pass.
        """
        expected = endless_series(reference or self.baseline.outputs)
        keys = endless_series(self.baseline.keys) if self.baseline.keys else repeat({})
        pairs = (
            (wanted, self.reordered(wanted, actual, ties))
            for actual, wanted, ties in zip(
                read_series(results, positions), expected, keys, strict=False
            )
        )
        if self.precision is Precision.F32:
            return pairs
        return without_padding(pairs, endless_series(inputs))

    def reordered(self, expected: Tensors, actual: Tensors, keys: Tensors | None = None) -> Tensors:
        """The actual outputs with their selected rows in the order of the expected ones."""
        reach = FORMATS[Precision.BF16 if self._is_requantised else self.precision].reach
        return reordered(expected, actual, self.baseline.manifest.orderings, keys or {}, reach)

    def judge(
        self, pairs: Pairs, tolerances: dict[str, Tolerance] | None = None, slot: int | None = None
    ) -> Drift:
        """The drift of the actual outputs from the expected ones. For `slot`, see `Detections`.

        `tolerances` are for comparing two runs, where a NaN in only one is a difference.
        """
        given = {name: replace(each, nan=True) for name, each in (tolerances or {}).items()}
        tolerances = given or self.tolerances()
        with self._task_errors(tolerances.get(TASK), slot) as task:
            return judge(pairs, tolerances, self.precision, task)

    def unordered(self) -> set[str]:
        """The outputs that are judged by the task alone."""
        with self._task_errors(self.tolerances().get(TASK)) as task:
            return set(task.unordered(next(read_series(self.baseline.outputs))) if task else ())

    def decoded(self, outputs: Path) -> list[list[list[float]]]:
        """The rows that its decoder function finds in each sample. Empty without one."""
        if not (self.task and self.task.decoder and self.script):
            return []
        with decoder_of(self.task, self.script) as decode:
            return [decode(sample, self.task).rows.tolist() for sample in read_series(outputs)]

    def undefined(self) -> set[str]:
        """The outputs whose baseline holds NaN, unless the suite says that this is right."""
        tolerances, baseline = self.tolerances(), read_series(self.baseline.outputs)
        return {name for sample in baseline for name in nan_outputs(sample, tolerances)}

    def weakness_of_task(self) -> str | None:
        """The reason why agreeing with the baseline on its task proves little, if there is one."""
        with self._task_errors(self.tolerances().get(TASK)) as task:
            return task.weakness(read_series(self.baseline.outputs)) if task else None

    @property
    def _is_requantised(self) -> bool:
        return self.precision is Precision.INT8 and not self.is_own

    @property
    def _has_task_errors(self) -> bool:
        """Whether it reads detections or class scores. Bare labels are compared as they are."""
        if self.task and self.task.kind == "classification":
            return not self.baseline.manifest.outputs[self.main_output()].holds_labels
        return bool(self.task and self.task.decoder)

    def _task_tolerance(self, kind: str) -> Tolerance:
        rounding = task_tolerance(kind, self.precision)
        if not self.judges_answers:
            return rounding
        keeps_rounding = not (self.assumption or self.precision is Precision.INT8)
        if self.labels_decide and not self.is_own:
            return rounding if keeps_rounding else Tolerance()
        return for_answers(rounding, keeps_rounding=keeps_rounding)

    @contextmanager
    def _task_errors(
        self, tolerance: Tolerance | None, slot: int | None = None
    ) -> Iterator[TaskErrors | None]:
        task = self.task
        if not (task and tolerance):
            yield None
        elif task.kind == "classification":
            near = _INT8_NEAR_TIE if tolerance.score is None else 2 * tolerance.score
            floor = _FP32_SCORE_FLOOR if self.precision is Precision.F32 else 1
            are_logits = not self.baseline.manifest.outputs[name := self.main_output()].is_share
            yield Labels(name, are_logits, task.axis, task.top, near, floor)
        else:
            with decoder_of(task, self.script) as decode:
                yield Detections(task, decode, None if self.script else slot)


def _is_disputed(output: OutputNoise, tolerance: Tolerance) -> bool:
    """Whether the doubt about an output's baseline is more than its tolerance covers."""
    if tolerance.noise and not output.scale:
        return output.dispute > 0  # Zeros have no scale from which a tolerance could come.
    if tolerance.max_abs is not None:
        return output.dispute > tolerance.quiet_max_abs
    return output.dispute > (tolerance.cosine or 0) * output.scale
