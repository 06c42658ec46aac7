"""Each cell's values across commits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from inferpace.cells import Cell
from inferpace.history.timeline import Timeline
from inferpace.metrics import LATENCY, PER_TOKEN, Metric
from inferpace.results.asv_reader import ResultFile
from inferpace.tensors import Array


@dataclass(frozen=True)
class Points:
    """One metric's values, at the places in the timeline where it has any."""

    places: Array
    values: Array
    low: Array
    high: Array
    """The ends of asv's 99% interval. For drift, `high` is the tolerance. NaN where unknown."""

    def at(self, place: int) -> float | None:
        """The value at a place in the timeline, if there is one."""
        found = self.values[self.places == place]
        return float(found[0]) if found.size else None


@dataclass(frozen=True)
class Series:
    """One cell on one machine under one driver. No verdict spans two of these."""

    cell: Cell
    machine: str
    driver: str
    metrics: dict[str, Points]

    @property
    def source(self) -> str:
        """The machine's name, with the driver's unless that is inferpace."""
        return self.machine if self.driver == "inferpace" else f"{self.machine} ({self.driver})"

    @property
    def speed(self) -> Metric | None:
        """The metric that says how fast the cell is, if the series has that."""
        known = [metric for metric in (LATENCY, PER_TOKEN) if metric.name in self.metrics]
        return max(known, key=lambda metric: self.metrics[metric.name].places[-1], default=None)

    @property
    def last(self) -> int:
        """The place of the newest commit that has any value."""
        return max(int(points.places[-1]) for points in self.metrics.values())


def points_of(series: Iterable[Series], metric: Metric) -> list[Points]:
    """A metric's points in each of the series that has any."""
    return [one.metrics[metric.name] for one in series if metric.name in one.metrics]


def gather_series(
    files: Iterable[ResultFile],
    timeline: Timeline,
    origins: Mapping[tuple[str, Cell], Mapping[str, str]],
) -> list[Series]:
    """The series in asv's result files. Commits outside the timeline are left out.

    `origins` has, for some cells and commits of the timeline, the commit whose values stand there.
    """
    sources: dict[tuple[str, str], list[ResultFile]] = defaultdict(list)
    followed: dict[tuple[str, str], dict[str, set[Cell]]] = defaultdict(lambda: defaultdict(set))
    for (machine, cell), own in origins.items():
        for commit, origin in own.items():
            followed[machine, origin][commit].add(cell)
    for file in files:
        if file.commit in timeline.places:
            sources[file.machine, file.driver].append(file)
        for commit, cells in followed.get((file.machine, file.commit), {}).items():
            # First, so that the commit's own values win.
            sources[file.machine, file.driver].insert(0, replace(_part(file, cells), commit=commit))
    return [
        Series(cell, machine, driver, metrics)
        for (machine, driver), own in sorted(sources.items())
        for cell, metrics in _by_cell(own, timeline).items()
    ]


def _part(file: ResultFile, kept: set[Cell]) -> ResultFile:
    columns = {}
    for metric, (cells, values) in file.columns.items():
        columns[metric] = cells, np.where([cell in kept for cell in cells], values, np.nan)
    return replace(file, columns=columns)


def _by_cell(files: list[ResultFile], timeline: Timeline) -> dict[Cell, dict[str, Points]]:
    places = np.unique([timeline.places[file.commit] for file in files])
    # By identity: the files share these tuples, and hashing one is slow.
    layouts = {id(cells): cells for file in files for cells, _ in file.columns.values()}
    every = dict.fromkeys(cell for cells in layouts.values() for cell in cells)
    numbers = {cell: number for number, cell in enumerate(every)}
    rows = {key: np.array([numbers[cell] for cell in cells], int) for key, cells in layouts.items()}
    found: dict[Cell, dict[str, Points]] = defaultdict(dict)
    for metric in dict.fromkeys(name for file in files for name in file.columns):
        table = np.full((3, len(numbers), len(places)), np.nan, np.float32)
        for file in files:
            if metric in file.columns:
                cells, values = file.columns[metric]
                given = ~np.isnan(values[0])
                column = np.searchsorted(places, timeline.places[file.commit])
                table[:, rows[id(cells)][given], column] = values[:, given]
        for cell, number in numbers.items():
            if (given := ~np.isnan(table[0, number])).any():
                found[cell][metric] = Points(places[given], *table[:, number, given])
    return found
