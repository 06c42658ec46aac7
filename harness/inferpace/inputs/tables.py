"""Reading tables of texts, paths and labels: CSV, TSV, JSON Lines and plain lists."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from inferpace.errors import InputError
from inferpace.system.files import read_text, require_content

Text = tuple[str, ...]
"""One text, or a pair that the model takes together."""

_DELIMITED, _JSON_LINES, _LIST = (".csv", ".tsv"), (".jsonl", ".ndjson"), ".txt"
_LABELS = ("label", "labels", "class", "target", "category", "sentiment", "transcript")
_PATHS = ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path")
_TEXTS = (
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question1", "question2"),
    *((name,) for name in ("text", "sentence", "review", "content")),
)
_PROMPTS = ("prompt", "text")
_COLUMNS = {*_LABELS, *_PROMPTS, *_PATHS, *(name for names in _TEXTS for name in names)}
_HALF_A_CHARACTER = re.compile(r"[\ud800-\udfff]")
_ROWS_ABOVE_A_HEADER = 20
_LONGEST_CELL = 2**27


class Row(NamedTuple):
    """One item of a table. What the table has no column for is None."""

    number: int
    """As a spreadsheet counts rows, or an editor lines."""
    path: str | None = None
    text: Text | None = None
    label: Any = None


def is_table(path: Path) -> bool:
    """Whether the path's suffix is that of a table or a list."""
    return path.suffix.lower() in (*_DELIMITED, *_JSON_LINES, _LIST)


def read_rows(path: Path, *, with_labels: bool) -> list[Row]:
    """The rows that are not empty. The lines of a plain list are labels, or else texts."""
    records = _records(path, "label" if with_labels else "text")
    rows = [_row(path, number, record, with_labels) for number, record in records]
    if not rows:
        raise InputError(f"{path} has no rows. Add a row for each item.")
    for row in rows:
        if (row.path is None, row.text is None) != (rows[0].path is None, rows[0].text is None):
            raise InputError(f"{path}, row {row.number} has other keys than the first. Fix it.")
    return rows


def read_prompts(path: Path) -> list[str]:
    """The prompts of a table or a list. Only a list's lines lose the spaces around them."""
    prompts = []
    for number, record in _records(path, "prompt"):
        prompt = next((record[name] for name in _PROMPTS if name in record), None)
        if not (isinstance(prompt, str) and prompt.strip()):
            raise InputError(
                f"{path}, row {number} has no `prompt` that is a text. Fill it in; for a chat, "
                "write out its template."
            )
        if _HALF_A_CHARACTER.search(prompt):
            raise InputError(f"{path}, row {number} has half of an emoji or the like. Delete it.")
        prompts.append(prompt.strip() if path.suffix.lower() == _LIST else prompt)
    if not prompts:
        raise InputError(f"{path} has no prompts. Write one on each line.")
    return prompts


def _records(path: Path, column: str) -> Iterable[tuple[int, Mapping[str, Any]]]:
    """Each row's number and cells. The lines of a plain list stand under `column`."""
    require_content(path)
    content, suffix = read_text(path), path.suffix.lower()
    if suffix == _LIST:
        return ((number, {column: line}) for number, line in _lines(content))
    return _json_lines(path, content) if suffix in _JSON_LINES else _delimited(path, content)


def _row(path: Path, number: int, record: Mapping[str, Any], with_labels: bool) -> Row:
    def cell(column: str) -> Any:
        value = record[column].strip() if isinstance(record[column], str) else record[column]
        if value is None or value == "":
            raise InputError(
                f"{path}, row {number} has no {column}. Fill it in, or delete the row."
            )
        return value

    labels, paths = ([name for name in names if name in record] for names in (_LABELS, _PATHS))
    texts = next((names for names in _TEXTS if record.keys() >= set(names)), ())
    if not (labels if with_labels else paths or texts):
        needed = "`label`" if with_labels else "`text` or `path`"
        found = ", ".join(filter(None, record))
        raise InputError(f"{path}, row {number} has {found}, but no {needed}. Rename that column.")
    if with_labels and len(labels) > 1 and "label" not in labels:
        raise InputError(
            f"{path} has both {labels[0]} and {labels[1]}. Call the right one `label`."
        )
    label = cell(labels[0]) if with_labels else None
    if paths:
        return Row(number, path=str(cell(paths[0])).replace("\\", "/"), label=label)
    return Row(number, text=tuple(str(cell(name)) for name in texts) or None, label=label)


def _lines(content: str) -> Iterator[tuple[int, str]]:
    return ((n, line) for n, line in enumerate(content.split("\n"), 1) if line.strip())


def _column(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _json_lines(path: Path, content: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in _lines(content):
        try:
            yield number, {_column(key): value for key, value in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError):
            raise InputError(
                f"{path}, row {number} is no JSON object. Write each row on one line, as in "
                '{"text": "Good.", "label": 1}.'
            ) from None


def _delimited(path: Path, content: str) -> Iterator[tuple[int, dict[str, str]]]:
    csv.field_size_limit(_LONGEST_CELL)
    delimiter, first, columns = _header(path, content)
    for known in _COLUMNS.intersection(columns):
        if columns.count(known) > 1:
            raise InputError(f"{path} has two columns called '{known}'. Rename or delete one.")
    for number, cells in islice(enumerate(_cells(path, content, delimiter), 1), first, None):
        if any(cell.strip() for cell in cells[len(columns) :]):
            raise InputError(
                f"{path}, row {number} has more cells than the header. Put a text that holds "
                f"{delimiter!r} in double quotes."
            )
        if any(cell.strip() for cell in cells):
            yield number, dict(zip(columns, cells + [""] * len(columns), strict=False))


def _header(path: Path, content: str) -> tuple[str, int, list[str]]:
    """The delimiter, the header's row number and its names. A title may stand above it."""
    found = []
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            rows = csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True)
            for number, cells in enumerate(islice(rows, _ROWS_ABOVE_A_HEADER), 1):
                columns = list(map(_column, cells))
                found.append((len(_COLUMNS.intersection(columns)), -number, delimiter, columns))
    known, row, delimiter, columns = max(found, key=lambda one: one[:2], default=(0, 0, "", []))
    if not known:
        raise InputError(
            f"{path} has no header that names its columns. Start it with `text,label`, "
            "`path,label` or `prompt`."
        )
    while not columns[-1]:
        columns.pop()
    return delimiter, -row, columns


def _cells(path: Path, content: str, delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    stream, is_whole = io.StringIO(content), False
    with suppress(csv.Error):
        rows.extend(csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True))
        is_whole = True
    # Most published TSV files quote nothing. Their quotation marks would swallow whole rows.
    if delimiter == "\t" and (not is_whole or any("\t" in cell for row in rows for cell in row)):
        return [line.split(delimiter) for line in content.split("\n")]
    if not is_whole:
        raise InputError(
            f"{path}, row {len(rows) + 1} has a quotation mark that does not close its cell. "
            'Within a quoted cell, write it twice: "".'
        )
    return rows
