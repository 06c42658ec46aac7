"""Preparing the check of an original's quality on its labelled items."""

from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.errors import InputError, unavailable
from inferpace.plan.models import ModelFile, PreparedModel
from inferpace.plan.originals import Original
from inferpace.plan.reference_runs import reference_config
from inferpace.progress import Progress
from inferpace.quality.check import DEFAULT_MAX_DROP, QualityCheck, ReferenceRun, scorer_for
from inferpace.runner.scoring import score_reference
from inferpace.suite.schema import Suite
from inferpace.system.files import sha256
from inferpace.system.serialising import digest
from inferpace.verdicts import Verdict


def max_drop_of(suite: Suite, name: str) -> float:
    """How far a model's score may fall: its own key, its original's, or the suite's."""
    own, original = suite.models[name], suite.models[suite.original_of(name)]
    return own.max_drop or original.max_drop or suite.max_drop or DEFAULT_MAX_DROP


def quality_check(
    original: Original, file: ModelFile, check: AccuracyCheck, progress: Progress
) -> QualityCheck | None:
    """The check of an original with labels. Raises InputError if they do not suit its outputs."""
    if not (dataset := original.dataset):
        if check.task and check.task.score:
            raise InputError("`task.score` scores items against their labels. Give `labels`.")
        return None
    scorer = scorer_for(dataset, check, original.classes)
    function = check.script and sha256(check.script.path, *check.script.files.values())
    return QualityCheck(
        dataset,
        scorer,
        identity=digest(dataset.digest(), scorer.measure),
        terms=digest(list(original.classes.items()), check.task, function),
        max_drop=DEFAULT_MAX_DROP,
        original=_reference_run(file),
        progress=progress,
    )


def require_quality(model: PreparedModel, timeout: float) -> None:
    """Raise CellFailure unless a lower precision holds its score in its own reference runtime.

    This is for machines that do not get the labelled items, and judge only their runtimes.
    """
    check, file = model.quality, model.main
    if not (check and check.original) or file.graph.precision is Precision.F32:
        return
    if check.original.sha256 != file.sha256:
        runs = check.original, _reference_run(file)
        paired = check.paired(*(score_reference(check, run, timeout) for run in runs))
        if paired.verdict is not Verdict.SAME:
            raise unavailable(paired.against_original(check.scorer.measure))


def _reference_run(file: ModelFile) -> ReferenceRun:
    backend, config = file.format.reference.backend, reference_config(file.graph, file.samples)
    return ReferenceRun(backend, config, file.samples.path, file.sha256)
