"""Charts, as Plotly's JSON. No two series differ by colour alone."""

import base64
import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from inferpace import metrics, units
from inferpace.errors import Status
from inferpace.history.alerts import Alert, AlertKind
from inferpace.history.series import Series
from inferpace.metrics import Metric
from inferpace.results.records import Record
from inferpace.system.git import Commit
from inferpace.tensors import Array

Chart = dict[str, Any]

_COLOURS = ["#1c84c6", "#d55e00", "#009e73", "#cc79a7", "#b07d00", "#8b6fd6", "#808890"]
"""Each stands out both on white and in dark mode."""
_DASHES = ["solid", "dash", "dashdot", "longdash", "longdashdot"]
_SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "pentagon"]
_SCALES = {"seconds": (1e3, "ms"), "bytes": (1e-6, "MB")}
_PERCENTILES = np.arange(1, 100, 2)
_ALARM, _GREY = "#d6453d", "#808890"


class TitledChart(NamedTuple):
    """A chart with its title, and a sentence on how to read it."""

    title: str
    explanation: str
    chart: Chart


def run_charts(records: Sequence[Record], settings: Sequence[Record]) -> list[TitledChart]:
    """The charts of one model's cells in one run. Empty ones are left out."""
    is_text = any(record.generation for record in records)
    unit = "token" if is_text else "call"
    charts = [
        (
            "Speed against drift",
            "Left is faster. Lower is nearer the baseline, with 0 lowest. A dash is the limit.",
            _speed_and_drift(records),
        ),
        (
            "Time for each token" if is_text else "Latency of single calls",
            f"The share of the {unit}s that were done by each time. Steeper is steadier.",
            _latencies(records),
        ),
        (
            "Throughput, and the latency that it costs",
            "Higher is better. The legend gives the latency of one request at each point.",
            _load(records, settings),
        ),
        (
            "From file to first result",
            "The steps of a cold start. A diamond is a compile from the runtime's cache.",
            _phases(records),
        ),
    ]
    return [TitledChart(*parts) for parts in charts if parts[2]["data"]]


def history_chart(
    metric: Metric,
    series: Sequence[Series],
    commits: Sequence[Commit],
    marks: Mapping[str, Mapping[int, Sequence[str]]],
    alerts: Sequence[Alert],
    bounded: bool,
    raw: Mapping[str, Mapping[int, float]],
) -> Chart:
    """The chart of one metric across commits. Unless `bounded`, it has no band or tolerance.

    `x` is a commit's place. The page names the commits, once for all its charts. `marks` has
    each machine's changes by place, and `raw` its raw figures.
    """
    traces = [
        trace
        for number, one in enumerate(series)
        if metric.name in one.metrics
        for trace in _series_traces(metric, one, number, bounded=bounded)
    ]
    traces += [_raw_trace(metric, machine, figures) for machine, figures in raw.items() if figures]
    shapes = [
        _mark(place, commits[place], changes) | {"meta": {"machine": machine}}
        for machine, own in marks.items()
        for place, changes in own.items()
    ]
    places = {commit.hash: place for place, commit in enumerate(commits)} if alerts else {}
    is_drift = metric.is_drift
    for alert in alerts:
        applies = metric.name in alert.metrics if alert.metrics else is_drift
        if applies and alert.before and alert.after and alert.kind is not AlertKind.CLEARED:
            box = _alert_box(places[alert.before.hash], places[alert.after.hash], commits, alert)
            shapes.append(box | {"meta": {"machine": alert.machine}})
    values = [one.metrics[metric.name].values for one in series if metric.name in one.metrics]
    y: dict[str, Any] = {"title": {"text": _SCALES.get(metric.unit, (1, metric.unit))[1]}}
    if metric is metrics.BROKEN:
        y = {"range": [-0.2, 1.4], "tickvals": [0, 1], "ticktext": ["right", "broken"]}
    elif is_drift and metric.unit != "share" and all(array.all() for array in values):
        y |= {"type": "log", "exponentformat": "e", "minorloglabels": "none"}
    else:
        y |= {"rangemode": "tozero", "exponentformat": "e" if is_drift else "none"}
    return {"data": traces, "layout": {"yaxis": y}, "marks": shapes}


def _series_traces(metric: Metric, series: Series, number: int, *, bounded: bool) -> list[Chart]:
    points = series.metrics[metric.name]
    scale, unit = _SCALES.get(metric.unit, (1, ""))
    style: Chart = _style(number) | {
        "legendgroup": str(number),
        "meta": {"machine": series.machine},
    }
    main = style | {
        "name": _text(series.source),
        "x": _packed(points.places),
        "y": _packed(points.values * scale),
        "mode": "lines+markers" if len(points.places) < 80 else "lines",
        "hovertemplate": f"%{{y:.4~g}} {unit} at %{{customdata}}",
    }
    if np.isnan(points.high).all() or not bounded:
        return [main]
    aside = style | {"mode": "lines", "hoverinfo": "skip"}
    if metric.is_drift:
        if metric.unit in ("distance", "share") and np.nanmin(points.high) >= 1:
            return [main]  # No value could exceed it.
        dotted = {"color": _GREY, "dash": "dot", "shape": "hv", "width": 1.5}
        limit = {"x": main["x"], "y": _packed(points.high), "line": dotted, "name": "limit"}
        return [main, aside | limit]
    known = ~np.isnan(points.high - points.low)
    x, low, high = points.places[known], points.low[known].clip(0), points.high[known]
    band = {
        "x": _packed(np.concatenate([x, x[::-1]])),
        "y": _packed(np.concatenate([low, high[::-1]]) * scale),
        "line": {"color": style["line"]["color"], "width": 2 if len(x) == 1 else 0},
        "fill": "toself",
        "opacity": 0.3,
        "showlegend": False,
    }
    return [aside | band, main]


def _raw_trace(metric: Metric, machine: str, figures: Mapping[int, float]) -> Chart:
    """Hidden until its name in the legend is clicked."""
    scale, unit = _SCALES[metric.unit]
    return {
        "name": f"{_text(machine)}, raw",
        "meta": {"machine": machine},
        "x": _packed(np.array(list(figures))),
        "y": _packed(np.array(list(figures.values())) * scale),
        "mode": "markers",
        "marker": {"color": _GREY, "symbol": "x-thin-open"},
        "visible": "legendonly",
        "hovertemplate": f"%{{y:.4~g}} {unit} at %{{customdata}}",
    }


def _mark(place: int, commit: Commit, changes: Sequence[str]) -> Chart:
    what = ", ".join(dict.fromkeys(change.partition(" ")[0] for change in changes))
    return _full_height(place, place) | {
        "type": "line",
        "line": {"color": _GREY, "width": 1, "dash": "dot"},
        "label": {
            "text": f"{commit.short}: {what}",
            "textposition": "start",
            "xanchor": "left",
            "font": {"size": 10},
        },
    }


def _alert_box(before: int, after: int, commits: Sequence[Commit], alert: Alert) -> Chart:
    when = "at" if after == before + 1 else "by"
    side = "right" if before + after >= len(commits) - 1 else "left"  # Away from the nearer edge.
    dash = "dash" if alert.kind is AlertKind.SUSPECTED else "solid"
    return _full_height(before, after) | {
        "type": "rect",
        "layer": "below",
        "fillcolor": "rgba(214,69,61,0.12)",
        "line": {"color": _ALARM, "width": 1, "dash": dash},
        "label": {
            "text": f"<b>{alert.status} {when} {commits[after].short}</b>",
            "textposition": f"top {side}",
            "yanchor": "bottom",
            "font": {"size": 11},
        },
    }


def _full_height(left: int, right: int) -> Chart:
    return {"x0": left, "x1": right, "yref": "paper", "y0": 0, "y1": 1}


def _speed_and_drift(records: Sequence[Record]) -> Chart:
    errors = [record.metrics.get(metrics.DRIFT_MAX_ABS.name) for record in records]
    sizes = [error.value for error in errors if error and error.value]
    held = (
        error for record, error in zip(records, errors, strict=True) if record.is_held_by_element
    )
    sizes += [error.tolerance for error in held if error and error.tolerance]
    floor = min(sizes, default=1e-6) / 10  # Where a logarithmic axis shows no error at all.
    traces, reach = [], 0.0
    for number, (record, error) in enumerate(zip(records, errors, strict=True)):
        if not (error and (latency := record.value(record.speed))):
            continue
        reach = max(reach, latency * 1e3)
        style = _style(number, record)
        if record.status is not Status.OK:
            suffix, symbol = f": {record.status}", "x"
        elif record.fastest:
            suffix, symbol = ": fastest", "star"
        else:
            suffix, symbol = ": tied" if record.tied else "", style["marker"]["symbol"]
        point = {
            "x": [latency * 1e3],
            "y": [error.value or floor],
            "mode": "markers",
            "name": style["name"] + suffix,
            "marker": style["marker"] | {"symbol": symbol, "size": 17 if record.fastest else 11},
            "cliponaxis": False,
            "hovertemplate": f"{units.duration(latency)}, error {units.error(error.value)}",
        }
        traces.append(style | point)
        if error.tolerance and record.is_held_by_element:
            marker = {"symbol": "line-ew-open", "size": 22, "color": style["marker"]["color"]}
            limit = {"y": [error.tolerance], "mode": "markers", "marker": marker}
            words = {"showlegend": False, "hovertemplate": "limit %{y:.1e}"}
            traces.append(style | point | limit | words)
    x = {"title": {"text": _time_axis(records)}, "range": [0, reach * 1.25]}
    y: Chart = {"title": {"text": "largest error"}, "type": "log", "exponentformat": "e"}
    y |= {"range": np.log10([floor / 2, max(sizes, default=1e-6) * 5]).tolist(), "dtick": 1}
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y}}


def _latencies(records: Sequence[Record]) -> Chart:
    traces = [
        _style(number, record)
        | {
            "x": _packed(np.percentile(calls, _PERCENTILES) * 1e3),
            "y": _packed(_PERCENTILES),
            "mode": "lines",
            "hovertemplate": "%{y}% within %{x:.3~g} ms",
        }
        for number, record in enumerate(records)
        if record.ran and (calls := [call for one in record.timings() for call in one.calls])
    ]
    x = {"title": {"text": _time_axis(records)}, "rangemode": "tozero"}
    return {
        "data": traces,
        "layout": {"xaxis": x, "yaxis": {"title": {"text": "share done, %"}}},
    }


def _load(records: Sequence[Record], settings: Sequence[Record]) -> Chart:
    traces, ticks = [], set()
    for number, record in enumerate(records):
        points = {}
        if each := record.value(metrics.THROUGHPUT_SYNC):
            points[1] = each, record.value(metrics.LATENCY) or each
        own = [
            one for one in settings if one.cell == record.cell and one.setting and one.batch == 1
        ]
        for one in [record, *own]:
            each = one.value(metrics.THROUGHPUT_ASYNC)
            latency, loaded = one.value(metrics.LATENCY_LOADED), one.effective.concurrency
            if each and latency and loaded and one.status is record.status:
                points[loaded.requests] = each, latency
        if points:
            counts = sorted(points)
            ticks.update(counts)
            costs = ", ".join(units.digits(points[count][1] * 1e3) for count in counts)
            curve = {
                "x": counts,
                "y": [1 / points[count][0] for count in counts],
                "text": [units.duration(points[count][1]) for count in counts],
                "mode": "lines+markers",
                "name": f"{_name(record)}: {costs} ms",
                "cliponaxis": False,
                "hovertemplate": "%{y:.4~g} a second, each in %{text}",
            }
            traces.append(_style(number, record) | curve)
    x = {"title": {"text": "requests in flight"}, "type": "log", "tickvals": sorted(ticks)}
    y = {"title": {"text": "inferences a second"}, "rangemode": "tozero"}
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y}}


def _phases(records: Sequence[Record]) -> Chart:
    traces: list[Chart] = []
    for record in records:
        whole, compiled = record.value(metrics.FIRST_RESULT), record.value(metrics.COMPILE)
        if not (whole and compiled):
            continue
        read = record.value(metrics.READ) or 0
        reshape = record.value(metrics.RESHAPE) or 0
        phases = {
            ("read", "#9ecae1", "/"): read,
            ("reshape", "#fdd0a2", "x"): reshape,
            ("compile", "#4a7fa5", ""): compiled - read - reshape,
            ("first call", "#c7e9c0", "."): whole - compiled,
        }
        row = {"y": [_name(record).replace(" ", "<br>", 1)], "meta": _meta(record)}
        row["hovertemplate"] = "%{x:.3~g} ms"
        for (name, colour, pattern), seconds in phases.items():
            if seconds > 0:
                marker = {"color": colour, "pattern": {"shape": pattern, "fillmode": "overlay"}}
                bar = {"type": "bar", "orientation": "h", "name": name, "marker": marker}
                traces.append(row | bar | {"x": [seconds * 1e3]})
        if cached := record.value(metrics.COMPILE_CACHED):
            outline = {"color": "#fff", "width": 1}
            dot = {"symbol": "diamond", "color": "#000", "size": 10, "line": outline}
            point = {"name": "cached", "x": [cached * 1e3], "mode": "markers", "marker": dot}
            traces.append(row | point)
    layout = {"xaxis": {"title": {"text": "ms"}}, "yaxis": {"autorange": "reversed"}}
    return {"data": traces, "layout": layout | {"barmode": "stack"}}


def _time_axis(records: Sequence[Record]) -> str:
    return "ms for each token" if any(record.generation for record in records) else "latency, ms"


def _style(number: int, record: Record | None = None) -> Chart:
    colour = _COLOURS[number % len(_COLOURS)]
    style = {
        "line": {"color": colour, "dash": _DASHES[number % len(_DASHES)], "width": 1.8},
        "marker": {"color": colour, "symbol": _SYMBOLS[number % len(_SYMBOLS)]},
    }
    return style | {"name": _name(record), "meta": _meta(record)} if record else style


def _name(record: Record) -> str:
    labels = "".join(f" ({label})" for label in record.labels)
    return _text(f"{record.backend} {record.device}{labels}")


def _meta(record: Record) -> dict[str, str]:
    """The keys by which the page's filters select a trace."""
    return {"backend": record.backend, "device": record.device}


def _text(words: str) -> str:
    """Text escaped for Plotly, which reads some tags and fills in `%{...}`."""
    return html.escape(words, quote=False).replace("%{", "&#37;{")


def _packed(values: Array) -> dict[str, str]:
    return {"dtype": "f4", "bdata": base64.b64encode(values.astype("<f4").tobytes()).decode()}
