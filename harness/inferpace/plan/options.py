"""What a call asks for: the options that the commands share, checked and parsed once."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from inferpace.backends.registry import backend_name
from inferpace.cells import Device, Threads, parse_threads
from inferpace.errors import InputError, suggest
from inferpace.metrics import ACCURACY, METRICS, Metric, MetricGroup
from inferpace.suite.inputs import MOST_TOKENS
from inferpace.suite.shapes import parse_shapes
from inferpace.suite.thresholds import Thresholds, parse_max_drop, parse_thresholds
from inferpace.worker.workloads import OPTIONAL_WORKLOADS

Name = str | os.PathLike[str]
Names = Name | Iterable[Name] | None
"""One name or path, or several."""
Counts = str | int | Iterable[int] | None
"""One number or several, or the text of a list such as `1,2,4`."""
Number = TypeVar("Number", int, float)

_LARGEST_COUNT = 1024
_TASKS = ("classification", "detection", "embedding")
_NEXT_CONSTANT = re.compile(r",(?=[^,\[\]=]+=)")


@dataclass(frozen=True)
class Options:
    """The options of a call. What is empty or None is left to the suite."""

    models: tuple[str, ...] = ()
    suite: Path | None = None
    backends: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    shape: str | None = None
    inputs: Path | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    """By input, the values that `--inputs` gives in place of a path."""
    prompts: Path | None = None
    lengths: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The lists of `prompt_tokens` and `new_tokens`, by those keys."""
    quality: Mapping[str, Any] = field(default_factory=dict)
    """The keys of a model that say what it is held to, such as `labels`, as they were typed."""
    max_drop: str | None = None
    """As a percentage, like the suite's key."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """For the second model's inputs and outputs, the names that the first has."""
    threads: Threads | None = None
    timeout: float | None = None
    only: tuple[MetricGroup, ...] = ()
    runtimes: tuple[str, ...] = ()
    """The words of `--with`."""
    requests: tuple[int, ...] = ()
    quick: bool = False
    times_unchanged: bool = False
    """`--all`: a cell whose fingerprint has not changed is timed all the same."""
    thresholds: Thresholds = field(default_factory=dict)
    budget: float | None = None
    bounds: Mapping[str, float] = field(default_factory=dict)
    """By output, or under "" for all: how far two backends may differ."""
    machine: str | None = None

    @property
    def wanted(self) -> list[Metric]:
        """The metrics to measure."""
        return [metric for metric in METRICS.values() if metric.group in (self.only or MetricGroup)]

    @property
    def wanted_drift(self) -> list[Metric]:
        """Those of the wanted metrics that are about drift."""
        return [metric for metric in self.wanted if metric.is_drift]

    @property
    def is_judged(self) -> bool:
        """Whether outputs are compared with a baseline."""
        return bool(self.wanted_drift)

    @property
    def workloads(self) -> list[str]:
        """The optional workloads that `only` asks of every model."""
        return [workload.name for workload in OPTIONAL_WORKLOADS if workload.name in self.only]

    @property
    def generation(self) -> dict[str, str]:
        """The options about generating that were given, each with its value as it is typed."""
        lists = {key.replace("_", "-"): ",".join(map(str, n)) for key, n in self.lengths.items()}
        return ({"prompts": str(self.prompts)} if self.prompts else {}) | lists

    @property
    def overrides(self) -> list[str]:
        """The options that change what a cell measures, as they would be typed again."""
        constants = ",".join(f"{name}={json.dumps(one)}" for name, one in self.constants.items())
        given = {"suite": self.suite, "shape": self.shape, "inputs": self.inputs or constants}
        given |= self.generation
        given |= {**self.quality, "max-drop": self.max_drop}
        pairs = [*given.items(), ("threads", self.threads), *(("with", s) for s in self.runtimes)]
        return [f"--{option}={value}" for option, value in pairs if value]


def parse_options(
    models: Names = None,
    *,
    suite: Name | None = None,
    backends: Names = None,
    devices: Names = None,
    shape: str | None = None,
    inputs: Name | None = None,
    prompts: Name | None = None,
    prompt_tokens: Counts = None,
    new_tokens: Counts = None,
    expected: Name | None = None,
    pytorch: Name | None = None,
    labels: Name | None = None,
    classes: Name | None = None,
    task: str | None = None,
    max_drop: str | float | None = None,
    threads: int | str | None = None,
    timeout: float | None = None,
    only: Names = None,
    runtimes: Names = None,
    requests: Counts = None,
    quick: bool = False,
    times_unchanged: bool = False,
    thresholds: Names = None,
    budget: float | None = None,
    bounds: Names = None,
    renames: Names = None,
    machine: str | None = None,
) -> Options:
    """The options from what a user typed or passed. Raises InputError for a mistake."""
    if shape:
        parse_shapes(str(shape))
    constants = _constants(str(inputs)) if inputs and not os.path.exists(inputs) else {}  # noqa: PTH110
    if prompts and not Path(prompts).is_file():
        raise InputError(f"There is no file {prompts}. Give --prompts a file with one to a line.")
    lengths = {
        "prompt_tokens": parse_counts(prompt_tokens, "--prompt-tokens", most=MOST_TOKENS),
        "new_tokens": parse_counts(new_tokens, "--new-tokens", least=2, most=MOST_TOKENS),
    }
    if (prompts or any(lengths.values())) and (shape or inputs or expected or labels or task):
        raise InputError(
            "--prompts, --prompt-tokens and --new-tokens are for generating. Leave out --shape, "
            "--inputs, --expected, --labels and --task, which are for one call."
        )
    return Options(
        models=listed(models),
        suite=Path(suite) if suite else None,
        backends=tuple(dict.fromkeys(map(backend_name, listed(backends)))),
        devices=tuple(dict.fromkeys(str(Device.parse(typed)) for typed in listed(devices))),
        shape=shape,
        inputs=Path(inputs) if inputs and not constants else None,
        constants=constants,
        prompts=Path(prompts) if prompts else None,
        lengths={key: counts for key, counts in lengths.items() if counts},
        quality=_quality(task, pytorch, expected=expected, labels=labels, classes=classes),
        max_drop=None if max_drop is None else f"{100 * parse_max_drop(max_drop):g}%",
        renames=_renames(listed(renames)),
        threads=None if threads is None else parse_threads(threads),
        timeout=_within(timeout, "--timeout", 0.1, 1e6),
        only=_metric_groups(listed(only)),
        runtimes=listed(runtimes),
        requests=parse_counts(requests, "--requests"),
        quick=quick,
        times_unchanged=times_unchanged,
        thresholds=parse_thresholds(listed(thresholds)),
        budget=_within(budget, "--budget", 1.0, 1e9),
        bounds=_bounds(listed(bounds)),
        machine=machine,
    )


def listed(names: Names) -> tuple[str, ...]:
    """The names as texts, whether there is none, one or several."""
    if names is None:
        return ()
    several = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return tuple(map(str, several))


def parse_counts(
    given: Counts, option: str, least: int = 1, most: int = _LARGEST_COUNT
) -> tuple[int, ...]:
    """The distinct numbers of a list, in rising order."""
    if given is None:
        return ()
    typed = str(given) if isinstance(given, str | int) else ",".join(map(str, given))
    words = [word.strip() for word in typed.split(",")]
    if not all(word.isdecimal() and least <= int(word) <= most for word in words):
        like = f"{least},{2 * least},{4 * least}"
        raise InputError(
            f"Write {option} as numbers from {least} to {most}, like {like}, not '{typed}'."
        )
    return tuple(sorted(set(map(int, words))))


def _within(value: Number | None, option: str, least: Number, most: Number) -> Number | None:
    if value is None or (isinstance(value, int | type(least)) and least <= value <= most):
        return value
    raise InputError(f"Give {option} a number from {least:g} to {most:g}, not {value!r}.")


def _metric_groups(lists: Iterable[str]) -> tuple[MetricGroup, ...]:
    words = [word.strip().lower() for text in lists if text for word in text.split(",")]
    words = [MetricGroup.DRIFT if word == ACCURACY.name else word for word in words]
    for word in words:
        if word not in list(MetricGroup):
            raise InputError(f"--only does not know '{word}'. {suggest(word, MetricGroup)}")
    return tuple(map(MetricGroup, words))


def _quality(task: str | None, pytorch: Name | None, **files: Name | None) -> dict[str, str]:
    for option, path in files.items():
        if path and not Path(path).exists():
            raise InputError(f"{path} does not exist. Check the path given to --{option}.")
    if task and task.lower() not in _TASKS:
        raise InputError(f"--task does not know '{task}'. {suggest(task.lower(), _TASKS)}")
    if pytorch is not None and not isinstance(pytorch, str | os.PathLike):
        raise InputError("`pytorch` names a source, which another process loads. Give a .pt2 file.")
    if pytorch and not re.search(r"\.pt2$|\.py:\w+$", str(pytorch)):
        raise InputError(f"Write --pytorch as FILE.pt2 or FILE.py:FUNCTION, not '{pytorch}'.")
    if pytorch and files["expected"]:
        raise InputError("Give either --expected or --pytorch: each is a baseline.")
    given = {**files, "pytorch": pytorch, "task": task}
    return {key: str(value) for key, value in given.items() if value}


def _bounds(texts: Iterable[str]) -> dict[str, float]:
    with suppress(ValueError):
        bounds = {name: float(size) for name, _, size in (text.rpartition("=") for text in texts)}
        if all(0 <= size < math.inf for size in bounds.values()):
            return bounds
    raise InputError("Write --bound as 1e-6, or once for each output as NAME=1e-6.")


def _constants(text: str) -> dict[str, Any]:
    if "=" not in text:
        raise InputError(f"{text} does not exist. Check the path given to --inputs.")
    entries = (entry.partition("=") for entry in _NEXT_CONSTANT.split(text))
    with suppress(ValueError, RecursionError):
        constants = {name.strip(): json.loads(value.lower()) for name, _, value in entries}
        if all(isinstance(value, int | float | list) for value in constants.values()):
            return constants
    raise InputError(
        f"There is no file '{text}'. To give values, write numbers as in --inputs "
        "'rate=16000,size=[480,640]'."
    )


def _renames(texts: Iterable[str]) -> dict[str, str]:
    renames = {own: original for own, _, original in (text.partition("=") for text in texts)}
    if not all([*renames, *renames.values()]):
        raise InputError("Write --rename as HEAD_NAME=BASE_NAME, once for each input or output.")
    return renames
