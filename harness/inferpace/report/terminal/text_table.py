"""A table for the terminal, which becomes a list where it has no room."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.columns import Columns
from rich.console import Console, ConsoleOptions, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

_GAP = 2
_ROOM_FOR_WORDS = len("* onnxruntime CPU")
"""A column of words folds its longer entries, but is never made narrower than this."""


class TextTable:
    """Columns of words, then of numbers, and last of verdicts. Only the words may fold."""

    def __init__(
        self, words: Iterable[str], numbers: Iterable[str] = (), verdicts: Iterable[str] = ()
    ) -> None:
        self._words, self._numbers, self._verdicts = list(words), list(numbers), list(verdicts)
        self._headings = self._words + self._numbers + self._verdicts
        self._rows: list[list[RenderableType]] = []

    def add_row(self, *entries: RenderableType | None) -> None:
        """Add a row. One that has only its first entry is a heading for those below."""
        blanks = [""] * (len(self._headings) - len(entries))
        self._rows.append([entry or "" for entry in [*entries, *blanks]])

    def fits(self, console: Console) -> bool:
        """Whether the console has room for it as a table."""
        widths = [
            max(console.measure(entry).maximum for entry in column)
            for column in zip(self._headings, *self._rows, strict=True)
        ]
        words, rest = widths[: len(self._words)], widths[len(self._words) :]
        needed = sum(min(width, _ROOM_FOR_WORDS) for width in words) + sum(rest)
        return needed + _GAP * (len(widths) - 1) <= console.width

    def __rich_console__(self, console: Console, _: ConsoleOptions) -> Iterator[RenderableType]:
        if self.fits(console):
            yield self._as_table()
        else:
            yield from self._as_list()

    def _as_table(self) -> Table:
        table = Table(
            *(Column(heading, overflow="fold") for heading in self._words),
            *(Column(heading, justify="right", no_wrap=True) for heading in self._numbers),
            *(Column(heading, no_wrap=True) for heading in self._verdicts),
            box=box.SIMPLE_HEAD,
            show_edge=False,
            pad_edge=False,
            padding=(0, 1, 0, 0),
        )
        for row in self._rows:
            table.add_row(*row)
        return table

    def _as_list(self) -> Iterator[RenderableType]:
        """Each row's name and verdict, and below them its other entries with their headings."""
        end = len(self._headings) - len(self._verdicts)
        for row in self._rows:
            title = Table.grid(Column(overflow="fold"), padding=(0, _GAP))
            title.add_row(row[0], *filter(None, row[end:]))
            yield title
            entries = [
                Text(" ".join(f"{heading} {entry}".split()), overflow="fold")
                for heading, entry in zip(self._headings[1:end], row[1:end], strict=True)
                if entry
            ]
            if entries:
                yield Padding(Columns(entries, padding=(0, _GAP)), (0, 0, 0, 4), expand=False)


def roomiest(console: Console, whole: TextTable, shorter: TextTable) -> TextTable:
    """The whole table, unless only the shorter form of it fits."""
    return shorter if shorter.fits(console) and not whole.fits(console) else whole
