"""The model formats: their base class, the built-in ones, and those of plug-ins.

A format imports its library inside its methods, so that only the formats in use are imported.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import ClassVar

from inferpace.backends.registry import PYTORCH
from inferpace.backends.types import Option
from inferpace.errors import InputError
from inferpace.models.graph import Graph, NotReshapable, Rewrite, Selection
from inferpace.plugins import FORMATS_GROUP, with_plugins

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Reference:
    """The backend that computes the baselines of a format, with its plainest options."""

    backend: str
    options: dict[str, Option] = field(default_factory=dict)


@dataclass(frozen=True)
class InspectionHints:
    """What a format may need beside the file that it inspects."""

    preferred_names: Collection[str] = ()
    """If a tensor has several names, one of these wins: they are those of the model's original."""
    provide: Callable[[Iterable[Path]], None] = lambda _: None
    """To be called with the paths of weight files before they are read from a commit."""


class ModelFormat(ABC):
    """A kind of model file, which is told by its suffix."""

    name: ClassVar[str]
    """As backends list it in their `formats`."""
    title: ClassVar[str]
    suffix: ClassVar[str]
    weights_suffix: ClassVar[str | None] = None
    """If the weights lie beside the model under the same name, that file's suffix."""
    reference: ClassVar[Reference]

    @abstractmethod
    def inspect(self, path: Path, hints: InspectionHints) -> Graph:
        """The file's inputs, outputs and precision. Raises InputError if it is damaged."""

    def reshape(self, graph: Graph, shapes: Shapes, folder: Path) -> Graph:
        """A copy in `folder` that takes these shapes too. Raises NotReshapable."""
        raise NotReshapable(f"inferpace cannot change the shapes in a {self.title} file")

    def rewrite_weights(self, path: Path, rewrite: Rewrite, folder: Path) -> Path:
        """A copy in `folder` with perturbed weights, from which a baseline's noise is found.

        By default the file stays as it is, and only the inputs are perturbed.
        """
        return path

    def rename(self, graph: Graph, names: Mapping[str, str], folder: Path) -> Graph:
        """A copy in `folder` in which these inputs and outputs have new names."""
        changes = ", ".join(f"'{old}' to '{new}'" for old, new in names.items())
        raise InputError(f"inferpace cannot rename {changes} in a {self.title} file. Export it so.")

    def expose(self, path: Path, values: Collection[str], folder: Path) -> Path:
        """A copy in `folder` with these values as outputs. Only selections need it."""
        raise NotImplementedError

    def reverse(self, path: Path, selection: Selection, folder: Path) -> Path:
        """A copy in `folder` in which a selection gives its rows in the opposite order."""
        raise NotImplementedError


class _Onnx(ModelFormat):
    name, title, suffix = "onnx", "ONNX", ".onnx"
    reference = Reference("onnxruntime", {"graph_optimization_level": "ORT_DISABLE_ALL"})

    def inspect(self, path: Path, hints: InspectionHints) -> Graph:
        from inferpace.models import onnx_format

        return onnx_format.inspect(path, hints.provide)

    def reshape(self, graph: Graph, shapes: Shapes, folder: Path) -> Graph:
        from inferpace.models import onnx_reshaping

        return onnx_reshaping.make_dynamic(graph, shapes, folder)

    def rewrite_weights(self, path: Path, rewrite: Rewrite, folder: Path) -> Path:
        from inferpace.models import onnx_rewriting

        return onnx_rewriting.rewrite_weights(path, rewrite, folder)

    def rename(self, graph: Graph, names: Mapping[str, str], folder: Path) -> Graph:
        from inferpace.models import onnx_rewriting

        return onnx_rewriting.rename(graph, names, folder)

    def expose(self, path: Path, values: Collection[str], folder: Path) -> Path:
        from inferpace.models import onnx_rewriting

        return onnx_rewriting.expose(path, values, folder)

    def reverse(self, path: Path, selection: Selection, folder: Path) -> Path:
        from inferpace.models import onnx_rewriting

        return onnx_rewriting.reverse(path, selection, folder)


class _OpenVinoIr(ModelFormat):
    name, title, suffix, weights_suffix = "ir", "OpenVINO IR", ".xml", ".bin"
    # Without its low-precision transformations it computes a quantised model in floats, exactly.
    reference = Reference(
        "openvino", {"EXECUTION_MODE_HINT": "ACCURACY", "LP_TRANSFORMS_MODE": False}
    )

    def inspect(self, path: Path, hints: InspectionHints) -> Graph:
        from inferpace.models import ir_format

        hints.provide([path.with_suffix(".bin")])
        return ir_format.inspect(path, hints.preferred_names)

    def reshape(self, graph: Graph, shapes: Shapes, folder: Path) -> Graph:
        from inferpace.models import ir_format

        return ir_format.make_dynamic(graph, shapes, folder)

    def rewrite_weights(self, path: Path, rewrite: Rewrite, folder: Path) -> Path:
        from inferpace.models import ir_format

        return ir_format.rewrite_weights(path, rewrite, folder)

    def rename(self, graph: Graph, names: Mapping[str, str], folder: Path) -> Graph:
        from inferpace.models import ir_format

        return ir_format.rename(graph, names, folder)

    def expose(self, path: Path, values: Collection[str], folder: Path) -> Path:
        from inferpace.models import ir_format

        return ir_format.expose(path, values, folder)

    def reverse(self, path: Path, selection: Selection, folder: Path) -> Path:
        from inferpace.models import ir_format

        return ir_format.reverse(path, selection, folder)


class _PyTorch(ModelFormat):
    """Only ever the source of an export, since nothing but PyTorch can tell its inputs."""

    name, title, suffix = PYTORCH, "PyTorch", ".pt2"
    reference = Reference(PYTORCH)

    def inspect(self, path: Path, hints: InspectionHints) -> Graph:
        raise InputError(
            f"{path} is a PyTorch program. Name its export as the model, and this file with "
            "--pytorch, or as that model's `pytorch` in the suite."
        )


ONNX: ModelFormat = _Onnx()
IR: ModelFormat = _OpenVinoIr()


@cache
def all_formats() -> dict[str, ModelFormat]:
    """Every format by its name, the built-in ones first."""
    return with_plugins([ONNX, IR, _PyTorch()], FORMATS_GROUP, ModelFormat)


def model_in(folder: Path) -> Path:
    """The model file of an exported folder. Raises InputError unless that is plain."""
    suffixes = {one.suffix for one in all_formats().values() if one.name != PYTORCH}
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes)
    usual = [path for path in files if path.name in ("model.onnx", "openvino_model.xml")]
    if not usual and all(path.name.startswith("decoder_") for path in files):
        usual = [path for path in files if path.name == "decoder_model_merged.onnx"]
    if len(found := usual or files) != 1:
        names = f"the models {', '.join(path.name for path in found)}" if found else "no model"
        like = ", such as one in its onnx folder" if (folder / "onnx").is_dir() else ""
        raise InputError(f"The folder {folder} has {names}. Name one model file{like}.")
    return found[0]


def format_of(path: Path) -> ModelFormat:
    """The format of a file. One whose suffix no format claims is taken for ONNX."""
    matching = (one for one in all_formats().values() if one.suffix == path.suffix.lower())
    return next(matching, ONNX)
