"""Baselines whose outputs come from a model's source: the user's own files, or PyTorch.

The export is still run, perturbed, for its rounding noise. That gives the tolerance.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

from inferpace.cells import Precision
from inferpace.drift.baseline import Baseline, BaselineSource
from inferpace.drift.ordering import reordered
from inferpace.drift.pins import Pin
from inferpace.drift.tolerance import FORMATS
from inferpace.drift.values import values_of
from inferpace.errors import InputError
from inferpace.inputs.expected import expected_files, read_expected
from inferpace.inputs.samples import Samples
from inferpace.plan.models import ModelFile
from inferpace.plan.reference_runs import reference_config
from inferpace.runner.untimed import UntimedRunner
from inferpace.suite.project import Project
from inferpace.system.files import sha256
from inferpace.tensors import Array, Tensors, read_series, write_series


def from_files(measured: Baseline, files: list[Path]) -> Baseline:
    """The baseline with the outputs in the user's files."""
    computed = partial(read_series, measured.outputs)
    outputs = read_expected(files, computed, measured.manifest.samples)
    source = BaselineSource("expected", sha256(*files))
    return _with_outputs(measured, outputs, "your own outputs", source)


def require_own_inputs(samples: Samples) -> None:
    """Refuse expected outputs for inputs that the user cannot have known."""
    if not samples.are_own:
        raise InputError(
            "Expected outputs need the inputs that they are for. Give "
            f"{', '.join(samples.made_up)} with --inputs or `data`."
        )


def require_same_source(project: Project, name: str, pinned: Baseline | None) -> None:
    """Refuse a pin that was not made from the source that the suite names today."""
    spec = project.suite.models[name]
    if not (pinned and (spec.expected or spec.pytorch)):
        return
    source = BaselineSource("pytorch")
    if spec.expected:
        source = BaselineSource("expected", sha256(*expected_files(project, spec.expected)))
    if pinned.manifest.source != source:
        raise InputError(
            f"Its pin was not made from today's `{source.key}`. Restore that, or accept the change "
            f"with {Pin(project, name).command}."
        )


def from_pytorch(measured: Baseline, source: ModelFile, runner: UntimedRunner) -> Baseline:
    """The baseline with the outputs of the PyTorch module, run eagerly. May raise CellFailure."""
    config = reference_config(source.graph, source.samples, source.format)
    path = measured.outputs.with_name("pytorch.npz")
    with runner:
        runner.run(config, source.samples.path, path)
        runtime = f"{runner.backend} {runner.version()}"
    return _with_outputs(measured, read_series(path), runtime, BaselineSource("pytorch"))


def _with_outputs(
    measured: Baseline, outputs: Iterable[Tensors], runtime: str, source: BaselineSource
) -> Baseline:
    manifest, path = measured.manifest, measured.outputs.with_name("source.npz")
    write_series(path, _like_the_export(measured, outputs))
    values = values_of(read_series(path))
    noise = {name: manifest.outputs[name].with_range_of(values[name]) for name in values}
    manifest = replace(
        manifest,
        runtime=runtime,
        source=source,
        outputs=noise,
        outputs_sha256=sha256(path),
        orderings=tuple(one for one in manifest.orderings if one.axes.keys() <= noise.keys()),
        warnings=(),
    )
    return replace(measured, manifest=manifest, outputs=path)


def _like_the_export(measured: Baseline, outputs: Iterable[Tensors]) -> Iterator[Tensors]:
    """The outputs in the export's types, with selected rows in the order that their keys have."""
    manifest, names = measured.manifest, None
    keys = read_series(measured.keys) if measured.keys else repeat({})
    for given, own, ties in zip(outputs, read_series(measured.outputs), keys, strict=False):
        if given.keys() != (names := names or given.keys()):
            raise InputError(
                "The files of expected outputs differ in their names. Make them alike."
            )
        typed = {name: _typed(name, given[name], own[name]) for name in own if name in given}
        if typed.keys() == own.keys():
            typed = reordered(own, typed, manifest.orderings, ties, FORMATS[Precision.F32].reach)
        yield typed


def _typed(name: str, given: Array, own: Array) -> Array:
    if given.dtype == np.float16 and own.dtype != np.float16:
        raise InputError(
            f"The source gives '{name}' in float16, whose rounding would hide a fault of the "
            "export. Compute it in FP32."
        )
    if own.shape == (1, *given.shape):
        given = given.reshape(own.shape)
    return given.astype(own.dtype) if own.dtype.kind == "f" else given
