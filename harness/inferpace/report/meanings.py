"""What the words and figures on a page mean, for a reader who has not seen the manual."""

from inferpace import metrics
from inferpace.history.alerts import AlertKind
from inferpace.metrics import Metric

_METRICS = {
    metrics.LATENCY: "The median time of one call, with nothing else in flight. Lower is better.",
    metrics.LATENCY_P95: "The time within which 95% of the calls finish.",
    metrics.PER_TOKEN: "How fast the tokens after the first one come.",
    metrics.FIRST_TOKEN: "The time from a prompt to the first new token. Lower is better.",
    metrics.END_TO_END: "The median time from decoded images to the result. Lower is better.",
    metrics.THROUGHPUT_SYNC: "Throughput when each call waits for the one before.",
    metrics.THROUGHPUT_ASYNC: "Throughput when several requests run at once, as in a busy server.",
    metrics.COMPILE: "The time to read and compile the file in a new process, without any cache.",
    metrics.FIRST_RESULT: "The time from the file to the first output, in a new process.",
    metrics.MEMORY: "The memory of the host that loading the model and three calls add.",
    metrics.DEVICE_MEMORY: "The memory of the accelerator that loading and three calls add.",
    metrics.DRIFT_MAX_ABS: (
        "The largest difference between any output value and the baseline's. Its limit is what "
        "rounding can explain; smaller values have smaller limits."
    ),
    metrics.DRIFT_MEAN_ABS: "The mean difference between the output values and the baseline's.",
    metrics.DRIFT_COSINE: "1 − cosine between an item's output and the baseline's. 0 is the same.",
    metrics.DRIFT_DISAGREEMENT: "Labels, detections or tokens that are not the baseline's.",
    metrics.DRIFT_SCORE: "How far a class's or a detection's score is from the baseline's.",
    metrics.DRIFT_BOX: "1 − the overlap (IoU) of a box with the baseline's. 0 is the same.",
    metrics.DRIFT_KL: "How far its probabilities of classes or tokens are from the baseline's.",
    metrics.DRIFT_PARITY: "The largest difference from the backend that it must agree with.",
    metrics.ACCURACY: (
        "With labels, the score, or its change in percentage points against the original. Without "
        "labels, how well the answers agree with the original's."
    ),
    metrics.ACCURACY_TOP_K: "The share of the items whose label is among the best few answers.",
    metrics.ACCURACY_ERROR: "1 − accuracy on the labelled items. Lower is better.",
    metrics.FLIPS: "The share of the items to which it gives another answer than its original.",
    metrics.PERPLEXITY: "How surprised it is by the baseline's text. Lower is nearer.",
    metrics.BROKEN: "Whether the cell ran within its limits. A known issue counts as right.",
}

_GOOD = {
    "ok": "It ran, and every check of its outputs that was asked for passed.",
    "same": "Any change is smaller than the threshold.",
    "better": "It is surely faster or smaller than the base.",
    "unchanged": "Its model, inputs and runtime are as before, so it was checked but not timed.",
    "started running": "It did not run at the base, and runs now.",
    "mended": "It was wrong at the base, and is right now.",
    "cleared": "The history shows a step, but timing both versions in turns found none.",
}
_BAD = {
    "drifted": "Its outputs are further from the baseline than rounding explains.",
    "got slower": "A commit made it slower, as timing both versions in turns has shown.",
    "got larger": "A commit made it need more memory, as measuring in turns has shown.",
    "lost accuracy": "A commit lowered its score on the labelled items by more than max_drop.",
    "worse": "It is surely slower, larger or less accurate than the base.",
    "crashed": "Its process died, or the runtime failed.",
    "timeout": "The runtime hung.",
    "broken": "It does not run, or its outputs are malformed. No record says which.",
    "narrowed": "The change weakens a check. --accept-baseline accepts that.",
    "failed": "The comparison ended with exit code 1.",
}
_DOUBTFUL = {
    "maybe slower": "The history shows a step between separate runs. A busy machine can cause one.",
    "maybe larger": "The history shows a step in memory that no comparison has confirmed.",
    "unsure": "The measurements were too few or too noisy for a verdict.",
    "unchecked": "It ran, but its outputs could not be judged.",
    "not compared": "The two sides did not give figures that can be set against each other.",
    "shared fault": "The base and the head have the same fault, so this change did not cause it.",
    "known issue": "It fails as an issue that the suite lists as known.",
    "not run": "It runs on neither side.",
    "added": "Only the head has this cell.",
    "removed": "It is no longer in the suite.",
    "known": "It fails as an issue that the suite lists as known.",
    "unsupported": "The runtime rejects the model.",
    "unavailable": "The machine lacks its device, runtime or file.",
}
STATUSES = _GOOD | _BAD | _DOUBTFUL

KINDS = {
    AlertKind.DRIFTED: _BAD["drifted"],
    AlertKind.BROKEN: "It does not run, or can no longer be checked.",
    AlertKind.CONFIRMED: "Confirmed by measuring both versions in turns.",
    AlertKind.SUSPECTED: (
        "Not confirmed: this is a step between separate runs, which a busy machine can cause too. "
        "After the command below, the next report confirms or clears it."
    ),
    AlertKind.CLEARED: _GOOD["cleared"],
}


def of_metric(metric: Metric) -> str:
    """A sentence or two on what the metric is."""
    return _METRICS.get(metric, f"{metric.title}.")


def tone(status: str) -> str:
    """Whether a status or verdict is `good`, `bad` or in `doubt`."""
    if status in _GOOD:
        return "good"
    return "bad" if status in _BAD else "doubt"
