"""The Python API, for notebooks and tests. `import inferpace` offers all of it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from inferpace.backends.registry import all_backends
from inferpace.commands import compare as compare_command
from inferpace.commands import run as run_command
from inferpace.errors import InputError
from inferpace.inputs.arrays import save_samples
from inferpace.plan.options import Counts, Name, Names, listed, parse_options
from inferpace.progress import Progress
from inferpace.report.terminal.comparison import show_comparison
from inferpace.report.terminal.console import progress_bar
from inferpace.report.terminal.run import show_run
from inferpace.results.comparison import ComparisonResult
from inferpace.results.identity import RECORDS
from inferpace.results.records import read_records
from inferpace.results.run import RunResult
from inferpace.results.stored import StoredResults
from inferpace.suite.project import Project
from inferpace.system.scratch import scratch_folder

Sample = NDArray[Any] | Mapping[str, Any]
"""The array for a model's only input, or arrays by input name. One more axis counts samples."""
Inputs = Name | Sample | Iterable[Sample] | None
Labels = Name | NDArray[Any] | Sequence[Any] | None
R = TypeVar("R")


def run(
    models: Names = None,
    *,
    suite: Name | None = None,
    backends: Names = None,
    devices: Names = None,
    shape: str | None = None,
    inputs: Inputs = None,
    prompts: Name | Sequence[str] | None = None,
    prompt_tokens: Counts = None,
    new_tokens: Counts = None,
    expected: Inputs = None,
    pytorch: Name | None = None,
    labels: Labels = None,
    classes: Name | Sequence[str] | None = None,
    task: str | None = None,
    max_drop: str | float | None = None,
    threads: int | str | None = None,
    timeout: float | None = None,
    only: Names = None,
    runtimes: Names = None,
    requests: Counts = None,
    quick: bool = False,
    machine: str | None = None,
    verbose: bool = False,
    progress: Progress | None = None,
) -> RunResult:
    """Measure the speed and drift of models on every backend, as `inferpace run` does.

    `models` are files or names from the suite; None means the whole suite. The keywords are the
    command's options, with `runtimes` for `--with`. `inputs` and `expected` are a path, a sample or
    a list of samples. `prompts`, `labels` and `classes` are a path or a list. `verbose` prints what
    the command would, and `progress` hears of each activity.

    A cell that drifts or crashes raises nothing: see its `status`, and the result's `exit_code`.
    Raises InputError for a mistake in the call, the suite or the inputs.
    """
    with _as_files(
        inputs=inputs, prompts=prompts, expected=expected, labels=labels, classes=classes
    ) as files:
        options = parse_options(
            models,
            suite=suite,
            backends=backends,
            devices=devices,
            shape=shape,
            **files,
            prompt_tokens=prompt_tokens,
            new_tokens=new_tokens,
            pytorch=pytorch,
            task=task,
            max_drop=max_drop,
            threads=threads,
            timeout=timeout,
            only=only,
            runtimes=runtimes,
            requests=requests,
            quick=quick,
            machine=machine,
        )
        return _carry_out(lambda p: run_command.run(options, p), show_run, verbose, progress)


def compare(
    base: Names = None,
    head: Names = None,
    *,
    models: Names = None,
    suite: Name | None = None,
    backends: Names = None,
    devices: Names = None,
    shape: str | None = None,
    inputs: Inputs = None,
    prompts: Name | Sequence[str] | None = None,
    prompt_tokens: Counts = None,
    new_tokens: Counts = None,
    expected: Inputs = None,
    pytorch: Name | None = None,
    labels: Labels = None,
    classes: Name | Sequence[str] | None = None,
    task: str | None = None,
    max_drop: str | float | None = None,
    threads: int | str | None = None,
    timeout: float | None = None,
    only: Names = None,
    runtimes: Names = None,
    thresholds: Names = None,
    budget: float | None = None,
    bounds: Names = None,
    renames: Names = None,
    machine: str | None = None,
    verbose: bool = False,
    progress: Progress | None = None,
) -> ComparisonResult:
    """Say whether `head` is worse than `base`, as `inferpace compare` does.

    `base` and `head` are two models. They are the command's `--base` and `--head` instead if they
    name backends or releases, or if `models` says which models to run under both. The other
    keywords are those of `run`, and `--threshold`, `--budget`, `--bound` and `--rename`.

    A head that is worse raises nothing: see each cell's `failed`, and the result's `exit_code`.
    Raises InputError for a mistake in the call, the suite or the inputs.
    """
    before, after = listed(base), listed(head)
    if models is None and len(before) == len(after) == 1 and not any(map(_is_side, before + after)):
        models, before, after = before + after, (), ()
    with _as_files(
        inputs=inputs, prompts=prompts, expected=expected, labels=labels, classes=classes
    ) as files:
        options = parse_options(
            models,
            suite=suite,
            backends=backends,
            devices=devices,
            shape=shape,
            **files,
            prompt_tokens=prompt_tokens,
            new_tokens=new_tokens,
            pytorch=pytorch,
            task=task,
            max_drop=max_drop,
            threads=threads,
            timeout=timeout,
            only=only,
            runtimes=runtimes,
            thresholds=thresholds,
            budget=budget,
            bounds=bounds,
            renames=renames,
            machine=machine,
        )
        return _carry_out(
            lambda p: compare_command.compare(options, before, after, p),
            show_comparison,
            verbose,
            progress,
        )


def load_results(folder: Name | None = None) -> StoredResults:
    """Read every cell that is stored in a results folder, by default that of the nearest suite.

    Raises InputError if the folder has no records.
    """
    results, damaged = Path(folder) if folder else Project.find().results, {}
    if not (results / RECORDS).is_dir():
        raise InputError(f"There are no records in {results}. Name a folder such as results/.")
    records = read_records(results, lambda path, why: damaged.update({str(path): why}))
    return StoredResults([one.without_timings() for one in records], damaged)


def _is_side(word: str) -> bool:
    return word.lower() in all_backends() or "==" in word or word.endswith((".whl", ".txt"))


def _carry_out(
    command: Callable[[Progress], R],
    show: Callable[[R], None],
    verbose: bool,
    progress: Progress | None,
) -> R:
    if not verbose:
        return command(progress or Progress())
    with progress_bar() as bar:
        result = command(progress or bar)
    show(result)
    return result


@contextmanager
def _as_files(**given: Any) -> Iterator[dict[str, Any]]:
    """Values go through temporary files, so that they are checked exactly as a user's files are."""
    values = {k: v for k, v in given.items() if not (v is None or isinstance(v, str | PathLike))}
    if not values:
        yield given
        return
    with scratch_folder() as scratch:
        try:
            yield given | {name: _saved(name, value, scratch) for name, value in values.items()}
        except InputError as error:
            # The files will be gone by the time that the message is read.
            place = re.escape(str(scratch))
            message = re.sub(rf"{place}/(\w+)/0*(\d+)\.npz", r"\1[\2]", str(error))
            raise InputError(re.sub(rf"{place}/(\w+)(\.\w+)?", r"`\1`", message)) from None


def _saved(keyword: str, value: Any, folder: Path) -> Path:
    if keyword == "labels":
        np.save(path := folder / "labels.npy", np.array(list(value)))
    elif keyword == "prompts":
        rows = (json.dumps({"prompt": prompt}) for prompt in value)
        (path := folder / "prompts.jsonl").write_text("\n".join(rows), encoding="utf-8")
    elif keyword == "classes":
        if isinstance(value, Mapping):  # As `id2label` has them.
            value = [value[number] for number in sorted(value, key=int)]
        (path := folder / "classes.txt").write_text("\n".join(map(str, value)), encoding="utf-8")
    else:
        (path := folder / keyword).mkdir()
        save_samples(value, path, keyword)
    return path
