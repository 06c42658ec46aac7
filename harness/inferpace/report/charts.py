"""Charts, as Plotly's JSON. No two series differ by colour alone."""

import base64
import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from inferpace import metrics, units
from inferpace.errors import Status
from inferpace.history.alerts import Alert, Kind
from inferpace.history.series import Points, Series
from inferpace.history.timeline import Commit
from inferpace.metrics import Metric, MetricGroup
from inferpace.results.records import Record
from inferpace.tensors import Array

Chart = dict[str, Any]

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#946200", "#3b95c9", "#000000"]
_DASHES = ["solid", "dash", "dashdot", "longdash", "longdashdot"]
_SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "pentagon"]
_SCALES = {"seconds": (1e3, "ms"), "bytes": (1e-6, "MB")}
_PERCENTILES = np.arange(1, 100, 2)
_ALARM = "#b3261e"


def run_charts(lines: Sequence[Record], settings: Sequence[Record]) -> dict[str, Chart]:
    """Of one model's cells in one run, by title. Those with nothing to show are left out."""
    charts = {
        "Speed against drift": _speed_and_drift(lines),
        "Latency of single calls": _latencies(lines),
        "Throughput, and the latency that it costs": _load(lines, settings),
        "From file to first result": _phases(lines),
    }
    return {title: chart for title, chart in charts.items() if chart["data"]}


def history_chart(
    metric: Metric,
    series: Sequence[Series],
    commits: Sequence[Commit],
    marks: Mapping[int, Sequence[str]],
    concerns: Sequence[Alert],
    *,
    bounded: bool,
) -> Chart:
    """`x` is a commit's place. The page names the commits, once for all its charts."""
    traces = [
        trace
        for number, one in enumerate(series)
        if metric.name in one.metrics
        for trace in _history(metric, one, number, bounded=bounded)
    ]
    shapes = [_mark(place, changes) for place, changes in marks.items()]
    places = {commit.hash: place for place, commit in enumerate(commits)} if concerns else {}
    for concern in concerns:
        concerned = (
            metric.name in concern.metrics if concern.metrics else metric.group is MetricGroup.DRIFT
        )
        if concerned and concern.before and concern.after and concern.kind is not Kind.CLEARED:
            shapes.append(
                _stretch(places[concern.before.hash], places[concern.after.hash], concern)
            )
    y: dict[str, Any] = {"title": {"text": _SCALES.get(metric.unit, (1, metric.unit))[1]}}
    if metric is metrics.BROKEN:
        y = {"range": [-0.2, 1.4], "tickvals": [0, 1], "ticktext": ["right", "broken"]}
    elif metric.group is MetricGroup.DRIFT and all(
        one.metrics[metric.name].values.all() for one in series if metric.name in one.metrics
    ):
        y |= {"type": "log", "exponentformat": "e", "minorloglabels": "none"}
    else:
        y |= {"rangemode": "tozero"}
    return {"data": traces, "layout": {"yaxis": y, "shapes": shapes}, "commits": True}


def _history(metric: Metric, series: Series, number: int, *, bounded: bool) -> list[Chart]:
    points: Points = series.metrics[metric.name]
    scale, unit = _SCALES.get(metric.unit, (1, ""))
    look: Chart = _look(number) | {"legendgroup": str(number), "meta": {"machine": series.machine}}
    main = look | {
        "name": _text(series.source),
        "x": _packed(points.places),
        "y": _packed(points.values * scale),
        "mode": "lines+markers" if len(points.places) < 80 else "lines",
        "hovertemplate": f"%{{y:.4~g}} {unit} at %{{customdata}}",
    }
    if np.isnan(points.high).all() or not bounded:
        return [main]
    aside = look | {"mode": "lines", "hoverinfo": "skip"}
    if metric.group is MetricGroup.DRIFT:
        line = {"color": look["line"]["color"], "dash": "dot", "shape": "hv", "width": 1.5}
        limit = {"x": main["x"], "y": _packed(points.high), "line": line, "name": "tolerance"}
        return [main, aside | limit]
    known = ~np.isnan(points.high - points.low)
    x, low, high = points.places[known], points.low[known].clip(0), points.high[known]
    band = {
        "x": _packed(np.concatenate([x, x[::-1]])),
        "y": _packed(np.concatenate([low, high[::-1]]) * scale),
        "line": {"color": look["line"]["color"], "width": 2 * (len(x) == 1)},
        "fill": "toself",
        "opacity": 0.3,
        "showlegend": False,
    }
    return [aside | band, main]


def _mark(place: int, changes: Sequence[str]) -> Chart:
    what = ", ".join(dict.fromkeys(change.partition(" ")[0] for change in changes))
    return _upright(place, place) | {
        "type": "line",
        "line": {"color": "#666", "width": 1, "dash": "dot"},
        "label": {"text": what, "textposition": "start", "xanchor": "left", "font": {"size": 10}},
    }


def _stretch(before: int, after: int, concern: Alert) -> Chart:
    dash = "dash" if concern.kind is Kind.SUSPECTED else "solid"
    return _upright(before, after) | {
        "type": "rect",
        "layer": "below",
        "fillcolor": "rgba(179,38,30,0.08)",
        "line": {"color": _ALARM, "width": 1, "dash": dash},
        "label": {
            "text": concern.kind.partition(" ")[0],
            "textposition": "top center",
            "yanchor": "bottom",
            "font": {"size": 11, "color": _ALARM},
        },
    }


def _upright(left: int, right: int) -> Chart:
    return {"x0": left, "x1": right, "yref": "paper", "y0": 0, "y1": 1}


def _speed_and_drift(lines: Sequence[Record]) -> Chart:
    errors = [line.metrics.get(metrics.DRIFT_MAX_ABS.name) for line in lines]
    sizes = [error.value for error in errors if error and error.value]
    held = (error for line, error in zip(lines, errors, strict=True) if line.is_held_by_element)
    sizes += [error.tolerance for error in held if error and error.tolerance]
    floor = min(sizes, default=1e-6) / 10  # Where a logarithmic axis shows no error at all.
    traces, reach = [], 0.0
    for number, (line, error) in enumerate(zip(lines, errors, strict=True)):
        if not (error and (latency := line.value(metrics.LATENCY))):
            continue
        look, reach = _look(number, line), max(reach, latency * 1e3)
        wrong = line.status is not Status.OK
        word = line.status if wrong else "fastest right" if line.fastest else "tied" * line.tied
        symbol = "x" if wrong else "star" if line.fastest else look["marker"]["symbol"]
        point = {
            "x": [latency * 1e3],
            "y": [error.value or floor],
            "mode": "markers",
            "name": look["name"] + f": {word}" * bool(word),
            "marker": look["marker"] | {"symbol": symbol, "size": 17 if line.fastest else 11},
            "cliponaxis": False,
            "hovertemplate": f"{units.duration(latency)}, error {units.error(error.value)}",
        }
        traces.append(look | point)
        if error.tolerance and line.is_held_by_element:
            marker = {"symbol": "line-ew-open", "size": 22, "color": look["marker"]["color"]}
            limit = {"y": [error.tolerance], "mode": "markers", "marker": marker}
            words = {"showlegend": False, "hovertemplate": "tolerance %{y:.1e}"}
            traces.append(look | point | limit | words)
    x = {"title": {"text": "latency, ms"}, "range": [0, reach * 1.25]}
    y: Chart = {
        "title": {"text": "error (— tolerance)"},
        "type": "log",
        "exponentformat": "e",
    }
    y |= {"range": np.log10([floor / 2, max(sizes, default=1e-6) * 5]).tolist(), "dtick": 1}
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y}}


def _latencies(lines: Sequence[Record]) -> Chart:
    traces = [
        _look(number, line)
        | {
            "x": _packed(np.percentile(calls, _PERCENTILES) * 1e3),
            "y": _packed(_PERCENTILES),
            "mode": "lines",
            "hovertemplate": "%{y}% within %{x:.3~g} ms",
        }
        for number, line in enumerate(lines)
        if line.ran and (calls := [call for one in line.timings() for call in one.calls])
    ]
    x = {"title": {"text": "latency, ms"}, "rangemode": "tozero"}
    return {"data": traces, "layout": {"xaxis": x, "yaxis": {"title": {"text": "% of calls"}}}}


def _load(lines: Sequence[Record], settings: Sequence[Record]) -> Chart:
    traces, ticks = [], set()
    for number, line in enumerate(lines):
        points = {}
        if each := line.value(metrics.THROUGHPUT_SYNC):
            points[1] = each, line.value(metrics.LATENCY) or each
        own = [s for s in settings if s.cell == line.cell and s.setting and s.setting.batch == 1]
        for one in [line, *own]:
            each = one.value(metrics.THROUGHPUT_ASYNC)
            latency, loaded = one.value(metrics.LATENCY_LOADED), one.effective.concurrency
            if each and latency and loaded and one.status is line.status:
                points[loaded.requests] = each, latency
        if points:
            ticks |= set(counts := sorted(points))
            costs = ", ".join(units.digits(points[count][1] * 1e3) for count in counts)
            curve = {
                "x": counts,
                "y": [1 / points[count][0] for count in counts],
                "text": [units.duration(points[count][1]) for count in counts],
                "mode": "lines+markers",
                "name": f"{_name(line)}: {costs} ms",
                "cliponaxis": False,
                "hovertemplate": "%{y:.4~g} a second, each in %{text}",
            }
            traces.append(_look(number, line) | curve)
    x = {"title": {"text": "requests in flight"}, "type": "log", "tickvals": sorted(ticks)}
    y = {"title": {"text": "inferences a second"}, "rangemode": "tozero"}
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y}}


def _phases(lines: Sequence[Record]) -> Chart:
    traces: list[Chart] = []
    for line in lines:
        whole, compiled = line.value(metrics.FIRST_RESULT), line.value(metrics.COMPILE)
        if not (whole and compiled):
            continue
        read = line.value(metrics.READ) or 0
        reshape = line.value(metrics.RESHAPE) or 0
        phases = {
            ("read", "#9ecae1", "/"): read,
            ("reshape", "#fdd0a2", "x"): reshape,
            ("compile", "#4a7fa5", ""): compiled - read - reshape,
            ("first call", "#c7e9c0", "."): whole - compiled,
        }
        row = {"y": [_name(line).replace(" ", "<br>", 1)], "meta": _meta(line)}
        row["hovertemplate"] = "%{x:.3~g} ms"
        for (name, colour, pattern), seconds in phases.items():
            if seconds > 0:
                marker = {"color": colour, "pattern": {"shape": pattern, "fillmode": "overlay"}}
                bar = {"type": "bar", "orientation": "h", "name": name, "marker": marker}
                traces.append(row | bar | {"x": [seconds * 1e3]})
        if cached := line.value(metrics.COMPILE_CACHED):
            dot = {
                "symbol": "diamond",
                "color": "#000",
                "size": 9,
                "line": {"color": "#fff", "width": 1},
            }
            traces.append(
                row | {"name": "cached", "x": [cached * 1e3], "mode": "markers", "marker": dot}
            )
    layout = {"xaxis": {"title": {"text": "ms"}}, "yaxis": {"autorange": "reversed"}}
    return {"data": traces, "layout": layout | {"barmode": "stack"}}


def _look(number: int, line: Record | None = None) -> Chart:
    colour = _COLOURS[number % len(_COLOURS)]
    look = {
        "line": {"color": colour, "dash": _DASHES[number % len(_DASHES)], "width": 1.8},
        "marker": {"color": colour, "symbol": _SYMBOLS[number % len(_SYMBOLS)]},
    }
    return look | {"name": _name(line), "meta": _meta(line)} if line else look


def _name(line: Record) -> str:
    labels = "".join(f" ({label})" for label in line.labels)
    return _text(f"{line.backend} {line.device}{labels}")


def _meta(line: Record) -> dict[str, str]:
    """What the page's filters go by."""
    return {"backend": line.backend, "device": line.device}


def _text(words: str) -> str:
    """Plotly reads some tags, and fills in `%{...}`."""
    return html.escape(words, quote=False).replace("%{", "&#37;{")


def _packed(values: Array) -> dict[str, str]:
    return {"dtype": "f4", "bdata": base64.b64encode(values.astype("<f4").tobytes()).decode()}
