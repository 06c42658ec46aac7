"""A result's place in its cell's history: its figures with the machine's noise taken out."""

from typing import Annotated

from msgspec import Meta, Struct

from inferpace.verdicts import Change

CommitHash = Annotated[str, Meta(pattern=r"^[0-9a-f]{40,64}\Z")]
Positive = Annotated[float, Meta(gt=0)]


class Level(Struct, frozen=True, gc=False):
    """A metric's value in the series: a raw figure, times the ratios that were taken since."""

    value: Positive
    low: Positive
    high: Positive
    """The 90% interval of the last ratio, or of the raw figure."""
    since: CommitHash
    """The commit of that raw figure. The levels that share it are a stretch."""


class Link(Struct, frozen=True, gc=False):
    """Two versions of a cell, measured in turns."""

    base: CommitHash
    head: CommitHash
    changes: dict[str, Change]
    with_anchor: bool = False
    """Other versions lie between the two, none of them a step from the one before."""

    def __post_init__(self) -> None:
        for change in self.changes.values():
            change.require_ratios()


class HistoryEntry(Struct, frozen=True, gc=False, kw_only=True, omit_defaults=True):
    """What a result adds to the history of its cell on its machine."""

    levels: dict[str, Level]
    """By metric name."""
    tried: tuple[str, ...]
    """The metrics that were asked for, of which the machine may not have given all."""
    locked: bool = False
    """Its runtime cannot change unless its fingerprint does."""
    anchor: CommitHash | None = None
    """The commit that the next versions are also measured against. None: its own."""
    changes_since_anchor: int = 0
    links: tuple[Link, ...] = ()
    """The comparisons that were made for it."""
    restart: str | None = None
    """Why it starts a new stretch, although the cell had results before."""
