"""Preparing the check of an original's quality on its labelled items."""

from collections.abc import Sequence
from functools import partial

from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline
from inferpace.errors import InputError, unavailable
from inferpace.plan.baseline_maker import BaselineMaker
from inferpace.plan.models import ModelFile, PreparedModel
from inferpace.plan.originals import Original
from inferpace.plan.reference_runs import reference_config
from inferpace.quality.check import (
    DEFAULT_MAX_DROP,
    QualityCheck,
    ReferenceRun,
    StoredRun,
    scorer_for,
)
from inferpace.runner.scoring import score_reference
from inferpace.suite.schema import Suite
from inferpace.system.environments import Interpreter
from inferpace.system.serialising import digest
from inferpace.verdicts import Verdict


def max_drop_of(suite: Suite, name: str) -> float:
    """How far a model's score may fall: its own key, its original's, or the suite's."""
    own, original = suite.models[name], suite.models[suite.original_of(name)]
    return own.max_drop or original.max_drop or suite.max_drop or DEFAULT_MAX_DROP


def quality_check(
    original: Original, files: Sequence[ModelFile], check: AccuracyCheck, baselines: BaselineMaker
) -> QualityCheck | None:
    """The check of an original with labels. Raises InputError if they do not suit its outputs."""
    if not (dataset := original.dataset):
        if check.task and check.task.score:
            raise InputError("`task.score` scores items against their labels. Give `labels`.")
        return None
    scoring = partial(scorer_for, check=check, names=original.classes)
    scorer = scoring(dataset)
    function = check.script and check.script.sha256()
    return QualityCheck(
        dataset,
        scorer,
        identity=digest(dataset.digest(), scorer.measure),
        terms=digest(list(original.classes.items()), check.task, function),
        max_drop=DEFAULT_MAX_DROP,
        original=_original_run(original, files, check.baseline, baselines),
        scorer_for=scoring,
        progress=baselines.progress,
    )


def is_scored_before_sending(model: PreparedModel) -> bool:
    """Whether it is a lower precision, whose score a fleet would need the labelled items for."""
    check, quality = model.accuracy_check, model.quality
    if not (check and quality and check.judges_answers):
        return False
    return quality.original.sha256 != model.main.sha256


def require_quality(model: PreparedModel, timeout: float) -> None:
    """Raise CellFailure unless a lower precision holds its score in its own reference runtime."""
    if (check := model.quality) and is_scored_before_sending(model):
        runs = check.original, _reference_run(model.main)
        paired = check.paired(*(score_reference(check, run, timeout) for run in runs))
        if paired.verdict is not Verdict.SAME:
            raise unavailable(paired.against_original(check.scorer.measure))


def _original_run(
    original: Original, files: Sequence[ModelFile], baseline: Baseline, baselines: BaselineMaker
) -> ReferenceRun | StoredRun:
    """The model's source, if that is at hand, and else its own file."""
    if original.spec.expected:
        return StoredRun(baseline.outputs, baseline.manifest.outputs_sha256)
    if files[-1].source_name and (python := baselines.pytorch()):
        return _reference_run(files[-1], python)
    return _reference_run(files[0])


def _reference_run(file: ModelFile, python: Interpreter | None = None) -> ReferenceRun:
    backend = file.format.reference.backend
    config = reference_config(file.graph, file.samples, file.format)
    return ReferenceRun(python or Interpreter(), backend, config, file.samples.path, file.sha256)
