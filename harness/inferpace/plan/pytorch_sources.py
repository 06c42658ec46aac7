"""A model's PyTorch source, as one more file of it: one that says how to load the module."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from inferpace.backends.registry import PYTORCH, runtime_of
from inferpace.backends.types import ModuleSource
from inferpace.cells import Precision
from inferpace.inputs.texts import pad_id
from inferpace.models.functions import Script
from inferpace.models.graph import Graph
from inferpace.models.sources import fetch
from inferpace.plan.models import ModelFile
from inferpace.plan.originals import Original
from inferpace.plan.runtimes import Runtimes
from inferpace.progress import Progress
from inferpace.suite.project import Project
from inferpace.suite.sources import Function
from inferpace.system.environments import Interpreter
from inferpace.system.files import sha256
from inferpace.system.serialising import digest, dumps


def source_file(project: Project, original: Original, folder: Path) -> ModelFile:
    """The source of an export, which takes that export's samples and gives its outputs."""
    spec = original.spec.pytorch
    assert spec
    if isinstance(spec, Function):
        script = Script.of(project, spec)
        files = {key: str(path) for key, path in script.files.items()}
        name, identity = spec.function, digest(script.sha256(), spec)
        source = ModuleSource(str(script.path), spec.name, spec.args | files, str(script.root))
    else:
        path = fetch(project, spec)
        name, identity, source = path.name, sha256(path), ModuleSource(str(path))
    (description := folder / "source.json").write_text(
        dumps(replace(source, pad_id=pad_id(original.export))), encoding="utf-8"
    )
    inputs = {name: replace(port, shape=None) for name, port in original.graph.inputs.items()}
    outputs = original.graph.outputs, original.graph.output_types
    graph = Graph((description,), inputs, *outputs, Precision.F32, Precision.F32)
    graph = replace(graph, decoder=original.graph.decoder)
    return ModelFile(graph, identity, original.samples, source_name=name)


def source_interpreter(project: Project, words: Sequence[str], progress: Progress) -> Interpreter:
    """The Python that computes a source's baseline: that of `--with` if it has PyTorch."""
    runtimes = Runtimes.of(project, progress)
    named = runtimes.replaced_by(words)
    return (named if runtime_of(PYTORCH) in named.named else runtimes).interpreter(PYTORCH)
