"""`inferpace init`: make a git repository ready, overwriting nothing."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from inferpace.backends.registry import DEFAULT_BACKENDS, all_backends
from inferpace.commands.baseline import pin
from inferpace.drift.pins import Pin
from inferpace.errors import InputError
from inferpace.models.formats import all_formats, format_of
from inferpace.plan.options import Options
from inferpace.plan.runtimes import RUNTIMES_FILE, installed_runtimes
from inferpace.progress import Progress
from inferpace.results.asv_writer import ASV_CONFIG, AsvFiles
from inferpace.results.maintenance import InitResult
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.system.files import write_text
from inferpace.system.git import Repository

_TEMPLATE = Path(__file__).parents[1] / "template"
_SUITE_HEAD = """\
# What inferpace measures. After changing a model or its inputs: inferpace baseline pin NAME
format = 1
backends = {backends}
devices = {devices}
"""
_EXAMPLE = """
# [models.classifier]
# path = "models/classifier.onnx"
# shape = "[1,3,224,224]"   # if the model has dynamic sizes
# data = "samples.npz"      # real inputs prove more than random ones
"""


def init(options: Options, progress: Progress) -> InitResult:
    """Write the files that a repository lacks, and pin the models that have no pin."""
    repository = Repository.required(Path.cwd())
    project = Project.find()
    # A monorepo's suite is completed where it lies. A new one goes to the top.
    root = project.root if project.suite_file else repository.top
    result, files = InitResult([], root), {}
    if project.suite_file:
        result.kept.append(SUITE_FILE)
        if options.models:
            result.advice.append(f"Add the models to {SUITE_FILE} yourself; it was not changed.")
    else:
        models = [Path(os.path.abspath(typed)) for typed in options.models]  # noqa: PTH100
        models = models or _found(repository, options.backends or DEFAULT_BACKENDS)
        files[SUITE_FILE] = _suite(root, models, options)
        project = Project.parse(files[SUITE_FILE], root / SUITE_FILE)
        result.advice += [
            f"Git does not hold {path}, so commits cannot be compared on it. Commit it, or "
            "give it a `url` in the suite."
            for path in models + ([options.inputs.absolute()] if options.inputs else [])
            if path.is_relative_to(root) and repository.ignores(path)
        ]
    files = {RUNTIMES_FILE: _runtimes(project.suite.backends), **files}
    files |= _asv_files(root, repository.top, project.suite.results)
    results = project.results
    # Pinning comes first: it is what finds a mistake, and then nothing has been written.
    originals = project.suite.pinnable(project.suite.models)
    if unpinned := [name for name in originals if not Pin(project, name).exists()]:
        result.pins = pin(project, unpinned, progress).pins
    for name, text in files.items():
        if os.path.lexists(root / name):
            result.kept.append(name)
        else:
            write_text(root / name, text)
            result.written.append(name)
    if _ignore(root / ".gitignore", results):
        result.written.append(".gitignore")
    if not project.suite.models:
        result.advice.append(f"List your models in {SUITE_FILE}; then `inferpace baseline pin`.")
    if why := AsvFiles.absent(root):
        result.advice.append(f"There will be no asv history, as {why}. The rest works without.")
    return result


def _found(repository: Repository, backends: Iterable[str]) -> list[Path]:
    """The repository's model files in the formats that these backends read."""
    read = {name for backend in backends for name in all_backends()[backend].formats}
    patterns = [f"*{one.suffix}" for one in all_formats().values() if one.name in read]

    def has_its_weights(path: Path) -> bool:
        suffix = format_of(path).weights_suffix
        return not suffix or path.with_suffix(suffix).is_file()

    return list(filter(has_its_weights, repository.files(*patterns)))


def _suite(root: Path, models: list[Path], options: Options) -> str:
    def quoted(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    def written(path: Path) -> str:
        return Path(os.path.relpath(path, root)).as_posix()

    text = _SUITE_HEAD.format(
        backends=quoted(list(options.backends or DEFAULT_BACKENDS)),
        devices=quoted(list(options.devices or ["CPU"])),
    )
    if {path.name for path in root.glob("results/*")} - {"records"}:
        text += 'results = "inferpace_results"  # results/ was taken\n'
    stems = Counter(path.stem for path in set(models))
    for path in dict.fromkeys(models):
        if not path.is_file():
            raise InputError(f"There is no file {path}. Check the path to the .onnx or .xml file.")
        name = path.stem if stems[path.stem] == 1 else written(path).replace("/", "-")
        text += f"\n[models.{quoted(name.lstrip('.-'))}]\npath = {quoted(written(path))}\n"
        if options.shape:
            text += f"shape = {quoted(options.shape)}\n"
        if options.inputs:
            text += f"data = {quoted(written(options.inputs.absolute()))}\n"
    return text if models else text + _EXAMPLE


def _runtimes(backends: Iterable[str]) -> str:
    lines = [line.text for line in installed_runtimes(backends)]
    return "\n".join(["# The runtime releases under test.", *lines]) + "\n"


def _asv_files(root: Path, top: Path, results: str) -> dict[str, str]:
    """Our own configuration and classes. Benchmarks that the user has already are left alone."""
    conf = json.loads((_TEMPLATE / ASV_CONFIG).read_text(encoding="utf-8"))
    if (root / ASV_CONFIG).exists():
        return {ASV_CONFIG: ""}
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
        with path.open("a", encoding="utf-8") as stream:
            stream.write(("\n" if present else "") + "\n".join(["# inferpace", *missing]) + "\n")
    return bool(missing)
