"""What a call asked and did not get to know."""

from collections.abc import Iterable, Sequence

from inferpace.results.outcome import Outcome
from inferpace.workers.trial import Trial


def unpinned(models: Iterable[Iterable[Trial]]) -> str | None:
    """The first model whose drift would not be measured against a pin."""
    for entry in (trial.entry for trials in models for trial in trials if trial.entry):
        if not (entry.expectation and entry.expectation.baseline.pinned):
            return entry.cell.model
    return None


def unanswered(
    outcomes: Sequence[Outcome], named_devices: Iterable[str], *, judged: bool
) -> list[str]:
    """The questions that the call asked and these outcomes leave open."""
    ran = [outcome for outcome in outcomes if outcome.status.ran]
    gaps = []
    for model in dict.fromkeys(outcome.cell.model for outcome in outcomes):
        own = [outcome for outcome in ran if outcome.cell.model == model]
        if not own:
            gaps.append(f"{model} ran on no backend")
        elif judged and not any(outcome.trial.drift for outcome in own):
            gaps.append(f"{model} has no baseline to judge its drift by")
    used = {outcome.cell.device for outcome in ran}
    return gaps + [f"nothing ran on {device}" for device in named_devices if device not in used]
