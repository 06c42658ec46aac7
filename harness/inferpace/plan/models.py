"""A model that is ready to run: its files, its samples and what its outputs are held to."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from inferpace.backends.registry import PYTORCH, all_backends
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.inputs.samples import Samples
from inferpace.models.formats import ModelFormat, all_formats, format_of
from inferpace.models.graph import Graph
from inferpace.quality.check import QualityCheck
from inferpace.suite.checks import KnownIssue, Parity


@dataclass(frozen=True)
class ModelFile:
    """A model in one format, with its samples in the types that this file takes."""

    graph: Graph
    sha256: str
    samples: Samples
    unhashed: tuple[Path, ...] = ()
    """The files that it comes from and whose contents neither its pin nor the suite records."""
    source_name: str | None = None
    """For a model's PyTorch source, the function or file that the suite names."""
    beside: tuple[Path, ...] = ()
    """For a decoder, its tokenizer and configuration."""

    @property
    def name(self) -> str:
        """What the user calls it."""
        return self.source_name or self.graph.as_exported.path.name

    @property
    def format(self) -> ModelFormat:
        """The format of the file."""
        return all_formats()[PYTORCH] if self.source_name else format_of(self.graph.path)


@dataclass(frozen=True)
class PreparedModel:
    """What runs, which is its files, and how that is judged, which may be another side's rules."""

    files: tuple[ModelFile, ...]
    """The model's own file, then those that were converted from it, and its source."""
    accuracy_check: AccuracyCheck | None
    notes: tuple[str, ...] = ()
    quality: QualityCheck | None = None
    known: tuple[KnownIssue, ...] = ()
    parity: tuple[Parity, ...] = ()
    batched: tuple[str, ...] = ()
    """The inputs that hold a batch whose items must be independent."""
    optional_workloads: dict[str, Path] = field(default_factory=dict)
    """By name, the folder in which each was staged."""

    @property
    def main(self) -> ModelFile:
        """The model's own file, from which its baseline comes."""
        return self.files[0]

    @property
    def is_pinned(self) -> bool:
        """Whether it is judged by a stored baseline."""
        return self.accuracy_check is not None and self.accuracy_check.baseline.pinned

    @property
    def unhashed(self) -> list[Path]:
        """The real paths of its files that could be replaced without a pin or the suite telling."""
        return [path.resolve() for file in self.files for path in file.unhashed]

    def file_for(self, backend: str) -> ModelFile | None:
        """The file that a backend runs, or None if it reads none of them."""
        by_format = {file.format.name: file for file in self.files}
        return next((by_format[f] for f in all_backends()[backend].formats if f in by_format), None)

    def planned_file(self, backend: str) -> ModelFile:
        """The file in a cell's plan: the one that its backend runs, or else the model's own."""
        return self.file_for(backend) or self.main

    def with_parity(self, parity: Iterable[Parity]) -> Self:
        """The model, held to other backends. Refuses a bound for an output that it lacks."""
        model = replace(self, parity=tuple(parity))
        for pair in model.parity:
            if self.accuracy_check and isinstance(pair.max_abs, dict):
                self.accuracy_check.require_outputs(pair.max_abs)
        return model
