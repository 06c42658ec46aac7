"""How far a new baseline is from the one that it replaces."""

from pathlib import Path

import numpy as np

from inferpace.backends.types import GENERATION
from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline
from inferpace.drift.findings import Drift
from inferpace.metrics import DRIFT_MAX_ABS
from inferpace.tensors import read_series
from inferpace.worker.workloads.generation import PROMPT, TOP_TOKEN


def distance(old: AccuracyCheck, new: Baseline, inputs: Path) -> str:
    """How far its values and its answers moved, as the end of a sentence about the new one."""
    if not _have_the_same_inputs(old.baseline, new):
        return _other_texts(old.baseline, new) or "is for other inputs"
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


def _other_texts(old: Baseline, new: Baseline) -> str | None:
    """For two baselines of a decoder on the same prompts, how many of their texts differ."""
    prompts = {one.manifest.inputs_sha256.get(PROMPT) for one in (old, new)}
    if len(prompts) > 1 or any(one.manifest.workload != GENERATION for one in (old, new)):
        return None
    before, after = ([text[TOP_TOKEN] for text in read_series(one.outputs)] for one in (old, new))
    length = min(len(before[0]), len(after[0]))
    changed = np.any(np.array(before)[:, :length] != np.array(after)[:, :length], axis=1).sum()
    return f"writes another text for {changed} of its {new.manifest.samples} prompts"


def _have_the_same_inputs(old: Baseline, new: Baseline) -> bool:
    return old.manifest.inputs_sha256 == new.manifest.inputs_sha256
