"""Writing the text of a suite's tables, for `init`."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

_HEAD = """\
# What inferpace measures. After changing a model or its inputs: inferpace baseline pin NAME
format = 1
backends = {backends}
devices = {devices}
"""
EXAMPLE = """
# [models.classifier]
# path = "models/classifier.onnx"
# shape = "[1,3,224,224]"   # if the model has dynamic sizes
# data = "samples.npz"      # real inputs prove more than random ones
"""
_EXPORTERS_NAMES = ("model", "openvino_model", "encoder_model", "decoder_model", "decoder_with")
_FOLDERS_WITHOUT_A_NAME = {"onnx", "openvino", "model", "models", "fp32", "fp16", "int8", ".."}


def head(root: Path, backends: Sequence[str], devices: Sequence[str]) -> str:
    """The keys at the top of a new suite."""
    text = _HEAD.format(backends=_value(list(backends)), devices=_value(list(devices)))
    if {path.name for path in root.glob("results/*")} - {"records"}:
        text += 'results = "inferpace_results"  # results/ was taken\n'
    return text


def written(path: Path, root: Path) -> str:
    """A path as a suite in `root` has it."""
    return Path(os.path.relpath(path, root)).as_posix()


def names_for(paths: Sequence[str], taken: Collection[str]) -> dict[str, str]:
    """A name for each of these model files: a short one if no other has that, else its path."""
    short = [_short_name(Path(path)) for path in paths]
    names: dict[str, str] = {}
    for path, name in zip(paths, short, strict=True):
        if short.count(name) > 1 or name in taken:
            name = path.replace("/", "-")
        name = name.lstrip(".-")
        while name in taken or name in names:
            name += "+"
        names[name] = path
    return names


def table(name: str, keys: Mapping[str, object], constants: Mapping[str, object]) -> str:
    """A model's table, with those of its keys that have a value."""
    lines = [f"[models.{_value(name)}]"]
    lines += [f"{key} = {_value(value)}" for key, value in keys.items() if value]
    lines += [f"inputs.{_value(port)}.value = {_value(one)}" for port, one in constants.items()]
    return "\n" + "\n".join(lines) + "\n"


def left_out(text: str, why: str) -> str:
    """A model's table as a comment, under the reason why it could not be set up."""
    lines = [f"Not set up: {' '.join(why.split())}", *text.strip().splitlines()]
    return "\n" + "".join(f"# {line}\n" for line in lines)


def _short_name(path: Path) -> str:
    """The file's name or, since exporters call every file `model.onnx`, its folder's."""
    if not any(path.stem == one or path.stem.startswith(f"{one}_") for one in _EXPORTERS_NAMES):
        return path.stem
    folders = [part for part in path.parent.parts if part.lower() not in _FOLDERS_WITHOUT_A_NAME]
    rest = [word for word in path.stem.split("_") if word not in ("model", "openvino")]
    return "-".join([folders[-1], *rest]) if folders else path.stem


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
