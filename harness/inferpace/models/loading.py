"""One door to both model formats. Each format's library is imported only when it is met."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from inferpace.errors import InputError
from inferpace.models import dimensions
from inferpace.models.functions import Script
from inferpace.models.graph import Graph, NotReshapable, Rewrite, is_ir
from inferpace.models.sources import assemble, fetch
from inferpace.suite.project import Project
from inferpace.suite.schema import Model
from inferpace.suite.sources import Function


def load_graph(
    project: Project, model: Model, scratch: Path, preferred_names: Collection[str] = ()
) -> Graph:
    """Find, download or build the model's file, and check that it is whole."""
    if model.build:
        path = _build(project, model.build, scratch)
    else:
        path = fetch(project, model)
        if model.beside:
            weights = {name: fetch(project, source) for name, source in model.beside.items()}
            path = assemble(scratch, path, weights)
    if is_ir(path):
        from inferpace.models import ir_format

        project.take([path.with_suffix(".bin")])
        graph = ir_format.inspect(path, preferred_names)
    else:
        from inferpace.models import onnx_format

        graph = onnx_format.inspect(path, project.take)
    if model.is_local:
        project.consulted.update(graph.files)
    return graph


def opened_for(graph: Graph, shapes: Mapping[str, Sequence[int]], folder: Path) -> Graph:
    """The graph, or if it has other sizes built in, a copy in which those are open."""
    misfits = {
        n: s
        for n, s in shapes.items()
        if n in graph.inputs and not dimensions.fits(graph.inputs[n], s)
    }
    if not misfits:
        return graph
    name = min(misfits)
    port = dimensions.describe(graph.inputs[name])
    refusal = f"The shape {list(misfits[name])} does not fit the input {port}"
    if any(len(shape) != len(graph.inputs[n].shape or ()) for n, shape in misfits.items()):
        raise InputError(f"{refusal}. Give it as many axes.")
    try:
        if graph.is_ir:
            from inferpace.models import ir_format

            opened = ir_format.open_up(graph, misfits, folder)
        else:
            from inferpace.models import onnx_reshaping

            opened = onnx_reshaping.open_up(graph, misfits, folder)
    except NotReshapable as error:
        raise InputError(
            f"{refusal}, and the model cannot be reshaped: {error}. Export it with open dimensions."
        ) from None
    return replace(opened, unopened=graph)


def unhashed_files(project: Project, model: Model, graph: Graph) -> list[Path]:
    """The files that the model comes from and for which the suite gives no `sha256`."""
    if model.build:
        return [fetch(project, one) for one in model.build.files.values() if not one.sha256]
    if not model.path:
        return []  # A download always has its hashes.
    main, *weights = graph.as_exported.files
    return weights if model.sha256 else [main, *weights]


def rewrite_weights(graph: Graph, rewrite: Rewrite, folder: Path) -> Path:
    if graph.is_ir:
        from inferpace.models import ir_format

        return ir_format.rewrite_weights(graph.path, rewrite, folder)
    from inferpace.models import onnx_format

    return onnx_format.rewrite_weights(graph.path, rewrite, folder)


def _build(project: Project, spec: Function, scratch: Path) -> Path:
    # Never cached: nothing tells which other files the function reads.
    from onnx import ModelProto

    from inferpace.models import onnx_format

    with Script.of(project, spec).loaded() as function:
        built = function()
    if not isinstance(built, ModelProto):
        raise InputError(
            f"{spec.function} returned {type(built).__name__}. It must return an onnx.ModelProto."
        )
    return onnx_format.save(built, scratch)
