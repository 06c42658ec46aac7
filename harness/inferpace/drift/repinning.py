"""How far a new baseline is from the one that it replaces."""

from pathlib import Path

from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline
from inferpace.drift.findings import Drift
from inferpace.metrics import DRIFT_MAX_ABS


def distance(old: AccuracyCheck, new: Baseline, inputs: Path) -> str:
    """How far its values and its answers moved, as the end of a sentence about the new one."""
    if not _have_the_same_inputs(old.baseline, new):
        return "is for other inputs"
    plain = AccuracyCheck(old.baseline, old.baseline.manifest.precision)
    drift = plain.judge(plain.pairs(new.outputs, inputs))
    if not (figure := drift.figures.get(DRIFT_MAX_ABS.name)):
        return f"differs in that {drift.symptom}" if drift.fault else "is as random as the old one"
    side = "beyond" if drift.fault else "within"
    words = f"moved by {figure.value:.2g}, {side} the old pin's tolerance"
    answers = changed_answers(old, new, inputs).answers if drift.fault else None
    return f"{words}; {answers}" if answers else words


def changed_answers(old: AccuracyCheck, new: Baseline, inputs: Path) -> Drift:
    """The new baseline judged as a quantised file would be, so that its flips are counted."""
    if not _have_the_same_inputs(old.baseline, new):
        return Drift()
    loose = old.under(Precision.INT8, lambda _: False)
    return loose.judge(loose.pairs(new.outputs, inputs))


def _have_the_same_inputs(old: Baseline, new: Baseline) -> bool:
    return old.manifest.inputs_sha256 == new.manifest.inputs_sha256
