"""Reading labels, and the items that they name: class folders, tables, arrays, IDX and COCO."""

import json
import os
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from inferpace.errors import InputError
from inferpace.inputs.arrays import is_array_file
from inferpace.inputs.idx import open_idx
from inferpace.inputs.image_files import is_image_file
from inferpace.inputs.tables import Text, is_table, read_rows
from inferpace.models.sources import fetch
from inferpace.suite.project import Project
from inferpace.suite.sources import Source
from inferpace.system.files import read_text, require_content

_IDX = ("idx1-ubyte", "idx1-ubyte.gz")
_IDX_HEADER = struct.Struct(">2I")
_IDX_LABELS_MAGIC = 0x801
_LONGEST_NAME = 60
_OTHER_IMAGES = (".webp", ".gif", ".tif", ".tiff", ".heic", ".avif", ".ppm", ".pgm")


@dataclass(frozen=True)
class Listing:
    """Items in a fixed order, each with a label, and with a file or a text if it names one."""

    origin: Path
    labels: Sequence[Any]
    rows: Sequence[int] = ()
    files: Sequence[Path] = ()
    texts: Sequence[Text] = ()
    categories: dict[int, str] = field(default_factory=dict)
    """Only COCO has these. Each of its labels is an image's entry, with its `annotations`."""

    @property
    def names_items(self) -> bool:
        """Whether it says which files or texts its labels are for."""
        return bool(self.files or self.texts)

    def place(self, number: int) -> str:
        """Where an item's label stands, for a message."""
        if self.rows:
            return f"{self.origin}, row {self.rows[number]}"
        is_by_folder = self.files and self.origin.is_dir()
        return str(self.files[number]) if is_by_folder else f"{self.origin}, index {number}"

    def name(self, number: int) -> str:
        """What an item is called in results."""
        if self.files:
            return Path(*self.files[number].parts[-2:]).as_posix()
        if not self.texts:
            return f"item {number}"
        text = " ".join(" / ".join(self.texts[number]).split())
        shortened = text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"
        return f'row {self.rows[number]} "{shortened}"'

    def only(self, numbers: Sequence[int]) -> Self:
        """The listing of these items alone."""
        columns = {name: getattr(self, name) for name in ("labels", "rows", "files", "texts")}
        kept: dict[str, Any] = {n: [c[i] for i in numbers] for n, c in columns.items() if len(c)}
        return replace(self, **kept)


def read_labels(project: Project, source: Source, data: Sequence[Source]) -> Listing:
    """The items that a file or folder labels. A lone folder in `data` holds the files it names."""
    path, given = _located(project, source), [_located(project, one) for one in data]
    folder = given[0] if len(given) == 1 and given[0].is_dir() else None
    if path.is_dir():
        listing = _class_folders(project, path)
    elif is_table(path):
        listing = read_table(project, path, folder, with_labels=True)
    elif path.suffix.lower() == ".json":
        listing = _coco(project, path, folder)
    else:
        listing = Listing(path, _idx(path) if path.name.lower().endswith(_IDX) else _array(path))
    is_used = given in ([], [path]) or (folder and listing.files and not path.is_dir())
    if listing.names_items and not is_used:
        raise InputError(f"{path} names its own items. Leave out the other inputs, {given[0]}.")
    return listing


def names_its_items(path: Path) -> bool:
    """Whether a file or folder of labels says which items they are for."""
    if is_table(path):
        first = read_rows(path, with_labels=True)[0]
        return bool(first.path or first.text)
    return path.is_dir() or path.suffix.lower() == ".json"


def read_table(project: Project, path: Path, folder: Path | None, *, with_labels: bool) -> Listing:
    """The items of a table. Its paths count from `folder`, or else from its own."""
    rows = read_rows(path, with_labels=with_labels)
    texts = [row.text for row in rows if row.text]
    listing = Listing(path, [row.label for row in rows], [row.number for row in rows], texts=texts)
    return _with_files(project, listing, [row.path for row in rows if row.path], folder)


def _located(project: Project, source: Source) -> Path:
    if not source.is_local or source.sha256:
        return fetch(project, source)
    path = project.resolve(str(source.path))
    if project.checkout and not path.is_file():
        project.checkout.take_below(path)
    if not path.is_dir():
        require_content(path)
    return path


def _with_files(
    project: Project, listing: Listing, written: Sequence[str], folder: Path | None
) -> Listing:
    home = folder or listing.origin.parent
    paths = [Path(os.path.normpath(home / one)) for one in written]
    # The folder of the labels may be a whole repository, of which a commit needs only these.
    project.take(path for path in paths if path.parent == home)
    folders = {one: project.locate(one) for one in {path.parent for path in paths} - {home}}
    files = [folders.get(path.parent, home) / path.name for path in paths]
    project.consulted.update(files)
    for number, file in enumerate(files):
        if not os.path.isfile(file):  # noqa: PTH113 - pathlib raises for a name that is too long
            raise InputError(
                f"{listing.place(number)}: there is no file {file}. Fix the path, or give the "
                "folder from which the paths count as --inputs or `data`."
            )
        if not _is_item(file):
            raise InputError(f"{listing.place(number)}: {_unreadable(file)}")
    return replace(listing, files=files)


def _is_item(file: Path) -> bool:
    return is_image_file(file) or is_array_file(file)


def _unreadable(file: Path) -> str:
    return f"{file} is no BMP, PNG, JPEG, .npy or .npz file. Convert it, or remove it."


def _class_folders(project: Project, root: Path) -> Listing:
    def is_shown(path: Path) -> bool:
        return not any(part.startswith((".", "__")) for part in path.relative_to(root).parts)

    files, labels = [], []
    for folder in sorted(path for path in root.iterdir() if path.is_dir() and is_shown(path)):
        for file in sorted(filter(is_shown, folder.rglob("*"))):
            if file.suffix.lower() in _OTHER_IMAGES:
                raise InputError(_unreadable(file))
            if _is_item(file):
                files.append(file)
                labels.append(folder.name)
    if not files:
        raise InputError(f"{root} has no folders with images or arrays. Make one for each class.")
    project.consulted.update(files)
    return Listing(root, labels, files=files)


def _coco(project: Project, path: Path, folder: Path | None) -> Listing:
    try:
        content = json.loads(read_text(path))
        categories = {int(one["id"]): str(one["name"]) for one in content["categories"]}
        boxes = defaultdict(list)
        for one in content["annotations"]:
            left, top, width, height = map(float, one["bbox"])
            boxes[one["image_id"]].append(
                {
                    "category_id": int(one["category_id"]),
                    "bbox": [left, top, width, height],
                    "iscrowd": int(one.get("iscrowd") or 0),
                }
            )
        images = sorted(content["images"], key=lambda image: image["id"])  # It decides ties in mAP.
        names = [str(image["file_name"]).replace("\\", "/") for image in images]
        labels: list[dict[str, Any]] = [
            {"size": [int(i["width"]), int(i["height"])], "annotations": boxes.pop(i["id"], [])}
            for i in images
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is no COCO file with `images`, `annotations` and `categories` "
            f"({type(error).__name__}: {error}). For other labels, use JSON Lines or CSV."
        ) from None
    used = {box["category_id"] for image in labels for box in image["annotations"]}
    if boxes or not used <= categories.keys():
        what = (
            f"image {next(iter(boxes))}" if boxes else f"category {min(used - categories.keys())}"
        )
        raise InputError(f"{path} has a box for the {what}, which it does not list. Fix it.")
    if not used:
        raise InputError(f"{path} has no boxes. Give the annotations of these images.")
    return _with_files(project, Listing(path, labels, categories=categories), names, folder)


def _idx(path: Path) -> Sequence[int]:
    with open_idx(path, "labels") as stream:
        magic, count = _IDX_HEADER.unpack(stream.read(_IDX_HEADER.size))
        labels = stream.read(count)
        if magic != _IDX_LABELS_MAGIC or len(labels) != count:
            raise ValueError(magic)
    return labels


def _array(path: Path) -> list[Any]:
    try:
        return list(np.atleast_1d(np.lib.format.open_memmap(path, "r")).tolist())
    except (ValueError, EOFError):
        raise InputError(
            f"{path} holds no labels that inferpace reads. Give a folder for each class, or a "
            ".csv, .tsv, .jsonl, .txt, idx1-ubyte or COCO .json file, or an .npy file of numbers "
            "or strings."
        ) from None
