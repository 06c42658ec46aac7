"""When a command has no answer: the questions that a call asked and its cells leave open."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from inferpace import units
from inferpace.errors import Status
from inferpace.metrics import ACCURACY, Metric
from inferpace.results.cell import CellResult, Finding
from inferpace.results.comparison import CellComparison
from inferpace.verdicts import Verdict
from inferpace.worker.workloads import measurable

_AMPLE_PAIRS = 20
_MORE_TIME = "raise --budget, or measure less with --only"
_LESS_NOISE = "raise --budget or --threshold, or use a quieter machine"


def without_answer(answers: Iterable[tuple[str, object]]) -> list[str]:
    """The subjects of which no cell gave an answer, from each cell's subject and whether it did.

    This is the rule of every command: one cell is enough to answer for a model or a device.
    """
    answered: dict[str, bool] = {}
    for subject, answers_for_it in answers:
        answered[subject] = answered.get(subject, False) or bool(answers_for_it)
    return [subject for subject, has_answer in answered.items() if not has_answer]


@contextmanager
def saving(unanswered: list[str]) -> Iterator[None]:
    """Note a failure to save results, and go on: on a full disk they can still be shown."""
    try:
        yield
    except OSError as error:
        if (why := f"some results could not be saved: {error.strerror}") not in unanswered:
            unanswered.append(why)


def unmeasured(
    cells: Sequence[CellResult], named_devices: Iterable[str] = (), *, by_machine: bool = False
) -> list[str]:
    """What measured cells leave open. A device that the call named need be on one machine only."""
    models: dict[str, list[CellResult]] = defaultdict(list)
    for cell in cells:
        models[f"{cell.machine}: {cell.model}" if by_machine else cell.model].append(cell)
    unanswered = []
    for model, own in models.items():
        ran = [cell for cell in own if cell.ran]
        if without_answer((model, cell.ran or cell.status is Status.KNOWN) for cell in own):
            unanswered.append(f"{model} ran on no backend")
        elif without_answer((model, _has_a_figure(cell)) for cell in ran):
            unanswered.append(f"{model} gave none of the figures that --only asks for")
        unanswered += _unchecked(model, ran)
        overloaded = (cell for cell in ran if cell.overload)
        unanswered += [f"{model} / {c.backend} / {c.device}: {c.overload}" for c in overloaded]
    used = {cell.device for cell in cells if cell.ran}
    return unanswered + [f"nothing ran on {name}" for name in named_devices if name not in used]


def unrecommended(
    cells: Sequence[CellResult], aims: Sequence[Metric], max_latency: float | None
) -> list[str]:
    """What one machine's sweep leaves open: the aims for which it found no setting."""
    bound = f" and within {units.duration(max_latency)}" if max_latency else ""
    met = {(cell.model, aim) for cell in cells for aim in cell.recommended}
    workloads = {cell.model: cell.workload for cell in cells if cell.ran}
    return [
        f"{model} has no setting for {aim.group} that is within tolerance{bound}"
        for model, workload in workloads.items()
        for aim in measurable(aims, [workload]) or aims
        if (model, aim.group) not in met
    ]


def uncompared(cells: Sequence[CellComparison], named_devices: Iterable[str]) -> list[str]:
    """What a comparison leaves open. It must not pass for want of anything to compare."""
    kept = [cell for cell in cells if cell.finding is not Finding.REMOVED]
    unanswered = unmeasured(kept, named_devices)
    common = [cell for cell in kept if cell.base]
    if not common:
        unanswered.append("the two sides have no cell in common")
    reasons = {cell.model: cell.base.reason for cell in common if cell.base}
    lacking = without_answer((c.model, c.base_status is not Status.UNAVAILABLE) for c in common)
    unanswered += [
        f"{model} is unavailable at the base, so nothing was compared: {reasons[model]}"
        for model in lacking
    ]
    for cell in common:
        if cell.finding is Finding.NOT_COMPARED:
            if cell.model not in lacking:
                unanswered.append(f"{cell.cell} was {cell.remarks[0]}")
        else:
            unanswered += _unsure(cell)
    return unanswered


def _unsure(cell: CellComparison) -> Iterator[str]:
    is_open = ACCURACY.name in cell.open_questions and not cell.repeats_scores(Verdict.UNSURE)
    if cell.scores and is_open:
        yield f"{cell.cell} is unsure of accuracy; {cell.scores.advice}"
    if names := [name for name in cell.open_questions if name != ACCURACY.name]:
        count = cell.changes[names[0]].pairs
        fix = _MORE_TIME if count < _AMPLE_PAIRS else _LESS_NOISE
        pairs = units.count(count, "pair")
        yield f"{cell.cell} is unsure of {', '.join(names)} after {pairs}; {fix}"


def _unchecked(model: str, cells: Sequence[CellResult]) -> Iterator[str]:
    """A line for each check that could not be made, or one if no cell of the model could."""
    concerned = defaultdict(list)
    for cell in cells:
        for why in cell.drift.unchecked if cell.drift else ():
            concerned[why].append(f"{model} / {cell.backend} / {cell.device}")
    for why, names in concerned.items():
        subjects = [model] if len(names) == len(cells) > 1 else names
        yield from (f"{subject}: {why}" for subject in subjects)


def _has_a_figure(cell: CellResult) -> bool:
    return bool(cell.metrics or cell.drift) or cell.finding is Finding.UNCHANGED
