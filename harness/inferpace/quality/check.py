"""The check of a model's quality on labelled items."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from inferpace.backends.types import BackendConfig
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.errors import InputError
from inferpace.inputs.dataset import Dataset
from inferpace.progress import Progress
from inferpace.quality.classification import Accuracy
from inferpace.quality.custom import CustomScore
from inferpace.quality.detection import MeanAveragePrecision
from inferpace.quality.paired import PairedScores, pair_scores
from inferpace.quality.scores import Scorer, Scores
from inferpace.system.environments import Interpreter

DEFAULT_MAX_DROP = 0.01


@dataclass(frozen=True)
class ReferenceRun:
    """A file in its reference runtime, with samples in the types that it takes."""

    python: Interpreter
    backend: str
    config: BackendConfig
    inputs: Path
    sha256: str


@dataclass(frozen=True)
class StoredRun:
    """The user's own outputs for all the items."""

    outputs: Path
    sha256: str


@dataclass(frozen=True)
class QualityCheck:
    """Labelled items, the way to score a run on them, and how far its score may fall."""

    dataset: Dataset
    scorer: Scorer
    identity: str
    """A hash of the items and their labels, and of the kind of score."""
    terms: str
    """A hash of what else decides the score: the classes, the task and its function."""
    max_drop: float
    original: ReferenceRun | StoredRun
    """What other files and precisions are held to: the model's source, or else its own file."""
    scorer_for: Callable[[Dataset], Scorer]
    """Makes a scorer of this model's outputs and classes for other items."""
    progress: Progress
    known: dict[Hashable, Scores] = field(default_factory=dict)
    """The runs that have been scored, so that none is made twice."""

    def on_items_of(self, other: "QualityCheck") -> "QualityCheck":
        """This check on the other's labelled items, and with the other's function if it has one."""
        dataset = self.dataset if self.identity == other.identity else other.dataset
        is_alike = self.scorer.measure == other.scorer.measure
        is_rewritten = isinstance(other.scorer, CustomScore) and self.terms != other.terms
        scoring = self if is_alike and not is_rewritten else other
        if dataset is self.dataset and scoring is self:
            return self
        return replace(self, dataset=dataset, scorer=scoring.scorer_for(dataset), known={})

    def paired(self, base: Scores, head: Scores) -> PairedScores:
        """The verdict on two runs."""
        name = self.dataset.listing.name
        return pair_scores(base, head, self.max_drop, self.scorer.chance, name)


def scorer_for(dataset: Dataset, check: AccuracyCheck, names: Mapping[int, str]) -> Scorer:
    """What scores the check's task. `names` are those of the classes."""
    task = check.task
    assert task, "labels imply one"
    if task.score and check.script:
        return CustomScore(dataset, check.script)
    if task.kind == "detection":
        return MeanAveragePrecision(dataset, task, check.script, names)
    if task.kind == "embedding":
        raise InputError("Labels cannot score embeddings. Give `task.score`, a function that does.")
    if dataset.listing.categories:
        raise InputError("COCO's labels are for a detection task. Give --task detection.")
    return Accuracy(dataset, check.main_output(), check.baseline, task.top, names)
