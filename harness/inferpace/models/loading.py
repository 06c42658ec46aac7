"""Getting a model's files from where the suite names them, and making them take other shapes."""

import os
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from inferpace.errors import InputError
from inferpace.models import dimensions
from inferpace.models.formats import InspectionHints, Shapes, format_of, model_in
from inferpace.models.functions import Script
from inferpace.models.graph import Graph, NotReshapable
from inferpace.models.renaming import renamed
from inferpace.models.sources import assemble, fetch, fetch_weights
from inferpace.suite.project import Project
from inferpace.suite.schema import Model
from inferpace.suite.sources import Function, ModelSource


def load_graph(
    project: Project, source: ModelSource, scratch: Path, preferred_names: Collection[str] = ()
) -> Graph:
    """Find, download or build a model file, and check that it is whole."""
    if isinstance(source, Model) and source.build:
        path = _build(project, source.build, scratch)
    elif source.is_local and (folder := project.resolve(str(source.path))).is_dir():
        path = fetch(
            project, source.model_copy(update={"path": f"{source.path}/{model_in(folder).name}"})
        )
    else:
        path = fetch(project, source)
        if source.beside:
            weights = {name: fetch(project, file) for name, file in source.beside.items()}
            assemble(scratch, {path.name: path, **weights})
            path = scratch / path.name
    is_download = source.url or source.huggingface
    provide = partial(fetch_weights, source, path) if is_download else project.take
    graph = format_of(path).inspect(path, InspectionHints(preferred_names, provide))
    if source.is_local:
        project.consulted.update(graph.files)
    return renamed(_without_links(graph, scratch / "unlinked"), source.rename, scratch / "renamed")


def _without_links(graph: Graph, folder: Path) -> Graph:
    """The graph or, if its files are links as in Hugging Face's cache, a copy of real files."""
    names = [os.path.relpath(file, graph.path.parent) for file in graph.files]
    if len(names) == 1 or not any(file.is_symlink() for file in graph.files):
        return graph
    assemble(folder, dict(zip(names, graph.files, strict=True)))
    return replace(graph, files=tuple(folder / name for name in names), copied_from=graph)


def reshaped_for(graph: Graph, shapes: Shapes, folder: Path) -> Graph:
    """The graph or, if it has other sizes built in, a copy in which those are dynamic."""
    misfits = {
        name: shape
        for name, shape in shapes.items()
        if name in graph.inputs and not dimensions.fits(graph.inputs[name], shape)
    }
    if not misfits:
        return graph
    name = min(misfits)
    port = dimensions.describe(graph.inputs[name])
    refusal = f"The shape {list(misfits[name])} does not fit the input {port}"
    if any(len(shape) != len(graph.inputs[n].shape or ()) for n, shape in misfits.items()):
        raise InputError(f"{refusal}. Give it as many axes.")
    try:
        reshaped = format_of(graph.path).reshape(graph, misfits, folder)
    except NotReshapable as error:
        raise InputError(
            f"{refusal}, and the model cannot be reshaped: {error}. Export it with dynamic axes."
        ) from None
    return replace(reshaped, copied_from=graph.as_exported, new_names=graph.new_names)


def unhashed_files(project: Project, source: ModelSource, graph: Graph) -> list[Path]:
    """The files that a model file comes from and for which the suite gives no `sha256`."""
    if isinstance(source, Model) and source.build:
        return [fetch(project, file) for file in source.build.files.values() if not file.sha256]
    if not source.path:
        return []  # A download always has its hashes.
    main, *weights = graph.as_exported.files
    return weights if source.sha256 else [main, *weights]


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
