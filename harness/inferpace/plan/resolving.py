"""What a call asks for, laid over the suite."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from inferpace.backends import backend_name
from inferpace.cells import Cell, Device
from inferpace.errors import InputError, suggest
from inferpace.metrics import BROKEN, END_TO_END, METRICS, Metric, MetricGroup
from inferpace.operators import PREFIX
from inferpace.suite.expansion import operator_tables
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.suite.schema import Model, Suite
from inferpace.suite.shapes import parse_shapes
from inferpace.suite.sources import Source
from inferpace.suite.thresholds import Thresholds, parse_thresholds
from inferpace.system.files import expanded

_LARGEST_COUNT = 1024


@dataclass(frozen=True)
class Options:
    """The command line's shared options, as typed."""

    models: Sequence[str] = ()
    suite: Path | None = None
    backends: Sequence[str] = ()
    devices: Sequence[str] = ()
    shape: str | None = None
    inputs: Path | None = None
    threads: int | None = None
    timeout: float | None = None
    only: str | None = None
    quick: bool = False
    runtimes: Sequence[str] = ()
    thresholds: Sequence[str] = ()
    budget: float | None = None
    bounds: Sequence[str] = ()
    requests: str | None = None
    machine: str | None = None

    @property
    def judged(self) -> bool:
        return BROKEN in self.wanted()

    def overrides(self) -> list[str]:
        """The options that change what a cell measures, to be typed again."""
        given = {"suite": self.suite, "shape": self.shape, "inputs": self.inputs}
        pairs = [*given.items(), ("threads", self.threads), *(("with", s) for s in self.runtimes)]
        return [f"--{option}={value}" for option, value in pairs if value]

    def drift(self) -> list[Metric]:
        return [metric for metric in self.wanted() if metric.group is MetricGroup.DRIFT]

    def wanted(self) -> list[Metric]:
        typed = [word.strip().lower() for word in (self.only or ",".join(MetricGroup)).split(",")]
        for word in typed:
            if word not in list(MetricGroup):
                raise InputError(f"--only does not know '{word}'. {suggest(word, MetricGroup)}")
        return [metric for metric in METRICS.values() if metric.group in typed]


def counts(typed: str | None, option: str) -> list[int]:
    """The numbers of a list such as `1,2,4`, in order."""
    words = [word.strip() for word in typed.split(",")] if typed is not None else []
    if not all(word.isdecimal() and 0 < int(word) <= _LARGEST_COUNT for word in words):
        raise InputError(
            f"Write {option} as numbers from 1 to {_LARGEST_COUNT}, like 1,2,4, not '{typed}'."
        )
    return sorted(set(map(int, words)))


@dataclass(frozen=True)
class ResolvedSuite:
    project: Project
    """With the request's files and overrides written into its suite."""
    models: list[str]
    backends: list[str]
    devices: list[str]
    off_suite: frozenset[str]
    """Originals whose file or inputs come from the command line."""
    departures: list[str]
    """How the call differs from the suite, other than by leaving things out."""
    backends_named: bool = False
    thresholds: Thresholds = field(default_factory=dict)
    budget: float | None = None
    files: dict[str, str] = field(default_factory=dict)
    """For the models that are not the suite's, what to type to get them."""

    def cells(self, model: str) -> list[Cell]:
        return [Cell(model, *pair) for pair in product(self.backends, self.devices)]


def select(project: Project, request: Options, names: list[str] | None = None) -> ResolvedSuite:
    """`names`, from the suite, stand in for the request's models."""
    suite = project.suite
    models = dict(suite.models)
    if names is None:
        stems = Counter(Path(typed).stem for typed in set(request.models))
        names = list(
            dict.fromkeys(
                n for typed in request.models for n in _admit(typed, suite, models, stems)
            )
        )
        if not (names := names or list(models)):
            raise InputError(
                f"Nothing to measure: name a model file, or list models in {SUITE_FILE} "
                "under [models.NAME]."
            )
    off_suite = models.keys() - suite.models.keys()
    departures = ["a model from outside the suite was named"] if off_suite else []
    if request.inputs and not request.inputs.exists():
        raise InputError(f"{request.inputs} does not exist. Check the path given to --inputs.")
    if request.shape or request.inputs:
        for name in {models[name].variant_of or name for name in names}:
            if models[name].operator:
                raise InputError(f"{name} has its own inputs. Leave out --shape and --inputs.")
            if request.shape and models[name].shape and "@" in name:
                raise InputError(f"{name} is named after its shape. List the new one in the suite.")
            models[name] = _fed(models[name], request)
            off_suite.add(name)
    if request.only and END_TO_END in request.wanted():
        models |= {name: models[name].model_copy(update={"end_to_end": True}) for name in names}
    devices = list(dict.fromkeys(str(Device.parse(typed)) for typed in request.devices))
    overrides = {
        "--suite": project.suite_file and project.suite_file.name != SUITE_FILE,
        "--shape": request.shape,
        "--inputs": request.inputs,
        "--threads": request.threads not in (None, suite.threads),
        "--device": set(devices) - set(suite.devices),
        "--backend": set(map(backend_name, request.backends)) - set(suite.backends),
        "a shorter --timeout": (request.timeout or suite.timeout) < suite.timeout,
        "--with": request.runtimes,
        "--quick": request.quick,
    }
    departures += [f"{option} was given" for option, given in overrides.items() if given]
    changes = {
        "models": models,
        "threads": request.threads or suite.threads,
        "timeout": request.timeout or suite.timeout,
    }
    return ResolvedSuite(
        replace(project, suite=suite.model_copy(update=changes)),
        names,
        list(dict.fromkeys(map(backend_name, request.backends))) or suite.backends,
        devices or suite.devices,
        frozenset(off_suite),
        departures,
        bool(request.backends),
        parse_thresholds(request.thresholds),
        request.budget,
        {
            name: os.path.relpath(path) if (path := models[name].path) else name
            for name in names
            if name not in suite.models
        },
    )


def _admit(typed: str, suite: Suite, models: dict[str, Model], stems: Counter[str]) -> list[str]:
    """The models that a word means. Operator cases and files are added to `models`."""
    if typed.startswith(PREFIX):
        cases = operator_tables([typed.removeprefix(PREFIX)])
        models.update({name: Model(**cases[name]) for name in cases if name not in models})
        return list(cases)
    if not Path(typed).is_file() and (names := suite.named(typed)):
        return names
    path = Path(typed) if Path(typed).is_file() else expanded(typed)
    if not path.is_file():
        if path.suffix.lower() in (".onnx", ".xml") or not models:
            raise InputError(f"There is no file {typed}. Check the path to the .onnx or .xml file.")
        raise InputError(
            f"'{typed}' is no file and no model of the suite. {suggest(typed, models)}"
        )
    choices = [path.stem] * (stems[path.stem] == 1) + [typed, str(path.absolute())]
    file = Model(path=str(path.absolute()))
    name = next(n for n in choices if models.get(n, file) == file and n[0] != ".")
    models[name] = file
    return [name]


def _fed(model: Model, request: Options) -> Model:
    """The model with the command line's inputs in place of its own. The other keys stay."""
    if request.shape:
        parse_shapes(request.shape)
    if not request.inputs and (
        model.preprocess or any(i.preprocess for i in model.inputs.values())
    ):
        return model.model_copy(update={"shape": request.shape})  # Images fit any shape.
    return model.model_copy(
        update={
            "shape": request.shape or model.shape,
            "data": [Source(path=str(request.inputs.absolute()))] if request.inputs else [],
            "generate": None,
            "inputs": {
                name: s.model_copy(update={"file": None}) for name, s in model.inputs.items()
            },
        }
    )
