"""`inferpace init`: make a git repository ready, or add models to its suite. It removes nothing."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from inferpace.backends.registry import DEFAULT_BACKENDS, PYTORCH, all_backends
from inferpace.commands.baseline import pin
from inferpace.drift.pins import Pin
from inferpace.errors import InputError
from inferpace.models.formats import all_formats, format_of, model_in
from inferpace.plan.options import Options
from inferpace.plan.runtimes import RUNTIMES_FILE, installed_runtimes
from inferpace.progress import Progress
from inferpace.results.asv_writer import ASV_CONFIG, AsvFiles, asv_config_path
from inferpace.results.maintenance import InitResult, PinReport, PinState
from inferpace.suite import drafting
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.system.files import read_text, write_text
from inferpace.system.git import Repository

_TEMPLATE = Path(__file__).parents[1] / "template"


def init(options: Options, progress: Progress) -> InitResult:
    """Write the files that a repository lacks, add models, and pin those that have no pin."""
    repository = Repository.required(Path.cwd())
    project = Project.find()
    # A monorepo's suite is completed where it lies. A new one goes to the top.
    root = project.root if project.suite_file else repository.top
    result, backends = InitResult([], root), options.backends or DEFAULT_BACKENDS
    if "pytorch" in options.quality and not options.backends:
        backends = (*backends, PYTORCH)
    models = [Path(os.path.abspath(typed)) for typed in options.models]  # noqa: PTH100
    models = [model_in(path) if path.is_dir() else path for path in models]
    if project.suite_file:
        before = start = read_text(project.suite_file)
    else:
        before, start = "", drafting.head(root, backends, options.devices or ["CPU"])
        models = models or _found(repository, backends)
    # Pinning comes first: it is what finds a mistake, and then nothing has been written.
    originals = project.suite.pinnable(project.suite.models)
    if unpinned := [name for name in originals if not Pin(project, name).exists()]:
        result.pins = pin(project, unpinned, progress).pins
    text = start + _added(_tables(project, root, models, options), start, result, progress)
    if not (before or models):
        text += drafting.EXAMPLE
    project = Project.parse(text, root / SUITE_FILE)
    if text != before:
        _append(root / SUITE_FILE, text.removeprefix(before))
    (result.kept if text == before else result.written).append(SUITE_FILE)
    files = {RUNTIMES_FILE: _runtimes(project.suite.backends)}
    for name, content in (files | _asv_files(root, repository.top, project.suite.results)).items():
        if os.path.lexists(root / name):
            result.kept.append(name)
        else:
            write_text(root / name, content)
            result.written.append(name)
    if _ignore(root / ".gitignore", project.results):
        result.written.append(".gitignore")
    result.advice += [
        f"Git does not hold {path}, so commits cannot be compared on it. Commit it, or "
        "give it a `url` in the suite."
        for path in models + [one.absolute() for one in (options.inputs, options.prompts) if one]
        if path.is_relative_to(root) and repository.ignores(path)
    ]
    if (
        before
        and not models
        and (others := _tables(project, root, _found(repository, backends), options))
    ):
        result.advice.append(
            f"Not in the suite: {', '.join(others)}. Add one with `inferpace init FILE`."
        )
    if not project.suite.models:
        result.advice.append(f"List your models in {SUITE_FILE}; then `inferpace baseline pin`.")
    if why := AsvFiles.absent(root):
        result.advice.append(f"There will be no asv history, as {why}. The rest works without.")
    return result


def _tables(project: Project, root: Path, models: list[Path], options: Options) -> dict[str, str]:
    """By name, a table for each of these files that the suite does not have yet."""
    for path in models:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Check the path to the .onnx or .xml file.")
    sources = [file for one in project.suite.models.values() for file in (one, *one.converted)]
    listed = {os.path.normpath(source.path) for source in sources if source.path}
    folders = [root / path for path in listed if (root / path).is_dir()]
    listed |= {drafting.written(model_in(folder), root) for folder in folders}
    paths = dict.fromkeys(drafting.written(path, root) for path in models)
    names = drafting.names_for([path for path in paths if path not in listed], project.suite.models)
    data = options.inputs and drafting.written(options.inputs.absolute(), root)
    keys: dict[str, object] = {"shape": options.shape, "data": data, "max_drop": options.max_drop}
    keys["prompts"] = options.prompts and drafting.written(options.prompts.absolute(), root)
    keys |= {key: n[0] if len(n) == 1 else list(n) for key, n in options.lengths.items()}
    for key, typed in options.quality.items():
        keys[key] = typed if key == "task" else drafting.written(Path(typed).absolute(), root)
    return {
        name: drafting.table(name, {"path": path} | keys, options.constants)
        for name, path in names.items()
    }


def _added(tables: dict[str, str], start: str, result: InitResult, progress: Progress) -> str:
    """Pin the models of these tables, and return their text. One that fails becomes a comment."""
    text, mistakes = "", []
    for name, table in tables.items():
        project = Project.parse(start + table, result.root / SUITE_FILE)
        try:
            (report,) = pin(project, [name], progress).pins
        except InputError as mistake:
            mistakes.append(mistake)
            report = PinReport(name, PinState.LEFT_OUT, [str(mistake).removeprefix(f"{name}: ")])
            table = drafting.left_out(table, report.details[0])
        result.pins.append(report)
        text += table
    if len(mistakes) == len(tables) == 1:
        raise mistakes[0]
    if mistakes:
        result.advice.append(
            f"The models that were left out are comments in {SUITE_FILE}. Complete them there, or "
            "run `inferpace init FILE` with the options that each needs."
        )
    return text


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8") as stream:
        stream.write(text)


def _found(repository: Repository, backends: Iterable[str]) -> list[Path]:
    """The repository's model files in the formats that these backends read."""
    read = {name for backend in backends for name in all_backends()[backend].formats} - {PYTORCH}
    patterns = [f"*{one.suffix}" for one in all_formats().values() if one.name in read]

    def has_its_weights(path: Path) -> bool:
        suffix = format_of(path).weights_suffix
        return not suffix or path.with_suffix(suffix).is_file()

    return list(filter(has_its_weights, repository.files(*patterns)))


def _runtimes(backends: Iterable[str]) -> str:
    lines = [line.text for line in installed_runtimes(backends)]
    return "\n".join(["# The runtime releases under test.", *lines]) + "\n"


def _asv_files(root: Path, top: Path, results: str) -> dict[str, str]:
    """Our own configuration and classes. Benchmarks that the user has already are left alone."""
    conf = json.loads((_TEMPLATE / ASV_CONFIG).read_text(encoding="utf-8"))
    if (existing := asv_config_path(root)).exists():
        return {existing.name: ""}
    folder = "inferpace_benchmarks" if (root / "benchmarks").exists() else "benchmarks"
    conf |= {
        "project": root.name,
        "repo": os.path.relpath(top, root),
        "benchmark_dir": folder,
        "results_dir": results,
    }
    classes = sorted((_TEMPLATE / "benchmarks").glob("*.py"))
    return {ASV_CONFIG: json.dumps(conf, indent=4) + "\n"} | {
        f"{folder}/{file.name}": file.read_text(encoding="utf-8") for file in classes
    }


def _ignore(path: Path, results: Path) -> bool:
    """Append the rules that the file lacks, and say whether there were any."""
    present = path.read_bytes() if path.exists() else b""
    # Many repositories ignore *.npz, which would leave the pins without their arrays.
    rules = ["/.asv/", "__pycache__/", "!/baselines/*/*.npz"]
    if path.parent in results.parents:
        rules.append(f"/{results.relative_to(path.parent)}/")
    missing = [rule for rule in rules if rule.encode() not in present.split()]
    if missing:
        _append(path, ("\n" if present else "") + "\n".join(["# inferpace", *missing]) + "\n")
    return bool(missing)
