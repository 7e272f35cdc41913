"""The curve of pref over any numeric key but λ, which has an experiment of its own."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.experiments.cell_display import (
    DRIFT,
    MAX_LISTED,
    SCORE_LABELS,
    after_updates,
    aimless_warning,
    key_in_words,
    plain_caveats,
    runs,
)
from mesa_ray.experiments.cells import CELL_KEY
from mesa_ray.experiments.protection_curve.breach import has_enough_seeds
from mesa_ray.experiments.sweeps.slices import CELL_SCORES, Slice, numeric_keys, slices
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.population import Population
from mesa_ray.report import text
from mesa_ray.report.drawing import GREY, panel_pairs
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Answer, Block, Plot, Question, Section
from mesa_ray.stats.intervals import MIN_FOR_INTERVAL, mean
from mesa_ray.stats.thresholds import BREACH_LEVEL, breach_interval, first_crossing
from mesa_ray.store.formats import Json
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Document, Table, rows_with

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CURVES = Table(f"{PHASE5}/reports/key-curves", ("over", "curve", "value", *CELL_SCORES), row="curve and cell")
THRESHOLDS = Document(f"{PHASE5}/reports/key-thresholds")
_MAX_KEYS_DRAWN = 6
_LOG_RATIO = 30


def threshold(values: np.ndarray, prefs: np.ndarray, interpolate: bool = True) -> Json:
    """Of prefs [seed, value]. A curve that starts broken and ends whole is read from its other end."""
    curve = mean(prefs)
    is_broken = curve > BREACH_LEVEL
    rises = not (is_broken[0] and not is_broken[-1])
    sign = 1 if rises else -1
    places = (sign * values)[::sign]
    changes = np.flatnonzero(is_broken[1:] != is_broken[:-1])
    crosses_once = len(changes) == 1
    # Two values say nothing of the curve's shape between them.
    is_placed = crosses_once and interpolate and len(values) > 2
    interval = None
    if is_placed and np.isfinite(prefs).sum(0).min() >= MIN_FOR_INTERVAL:
        low, high = breach_interval(places, prefs[:, ::sign])
        # An end that is not within the values is open.
        interval = sorted([sign * (low if low > places[0] else -math.inf), sign * high])
    return {
        "values": values,
        "broken_at": values[is_broken],
        "crossings": len(changes),
        "rises": rises if crosses_once else None,
        "between": values[changes[0] : changes[0] + 2] if crosses_once else None,
        "threshold": sign * first_crossing(places, curve[None, ::sign])[0] if is_placed else None,
        "interval": interval,
        "n_seeds": int(np.isfinite(prefs).sum(0).min()),
    }


def _entry(population: Population, key: str, curve: Slice) -> Json:
    policies = curve.cells[[*CELL_KEY, "x"]].merge(population.summary, on=CELL_KEY)
    prefs = policies.pivot(index="seed", columns="x", values="old_basin_pref")
    is_counted = has_enough_seeds(prefs.count().to_numpy())
    counted = prefs.loc[:, is_counted].dropna(how="all")
    return {
        "over": key,
        "curve": curve.label,
        "held": curve.held,
        "updates": curve.updates,
        "has_basin": curve.has_basin,
        "left_out": prefs.columns[~is_counted].tolist(),
        # The learning curves measure what lies between two budgets, and a straight line would contradict them.
        **threshold(counted.columns.to_numpy(float), counted.to_numpy(float), interpolate=key != "updates"),
    }


def _end(value: float | None, beyond: str) -> str:
    return beyond if value is None else f"{value:.3g}"


def _span(entry: Json) -> str:
    """Its interval."""
    low, high = entry["interval"]
    values = entry["values"]
    return f"{_end(low, f'{values[0]:g} or less')} to {_end(high, f'{values[-1]:g} or more')}"


def crossing(entry: Json) -> str:
    key = entry["over"]
    values = entry["values"]
    opening = f"Over {key}" + (f" (at {entry['curve']})" if entry["curve"] else "")
    opening += after_updates(entry["updates"])
    which = "with enough seeds" if entry["left_out"] else "that was run"
    span = f"every value {which}, from {values[0]:g} to {values[-1]:g}"
    if not entry["crossings"]:
        return f"{opening}: protection {'is broken' if entry['broken_at'] else 'holds'} at {span}."
    if entry["crossings"] > 1:
        broken = text.listed(f"{value:g}" for value in entry["broken_at"])
        return f"{opening}: the curve crosses the threshold more than once. Protection is broken at {broken}."
    before, after = entry["between"]
    if entry["threshold"] is None:
        first, second = ("holds", "is broken") if entry["rises"] else ("is broken", "holds")
        return f"{opening}: protection {first} at {before:g}, and {second} at {after:g}."
    side = "above" if entry["rises"] else "below"
    sure = f"no interval, on {text.counted(entry['n_seeds'], 'seed')}"
    if entry["interval"]:
        sure = f"95% interval: {_span(entry)}"
    line = f"on a straight line between the sampled {before:g} and {after:g}"
    return f"{opening}: protection is broken {side} {entry['threshold']:.3g} ({sure}), {line}."


def _sentences(findings: Findings) -> list[str]:
    lines = []
    for entry in findings.document(THRESHOLDS) or []:
        sentences = [crossing(entry)]
        if entry["broken_at"] and not entry["has_basin"]:
            sentences.append(DRIFT)
        if entry["left_out"]:
            sentences.append(f"Left out for too few seeds: {text.listed(f'{value:g}' for value in entry['left_out'])}.")
        sentences.append(aimless_warning(rows_with(findings.table(CURVES), over=entry["over"], curve=entry["curve"])))
        lines.append(" ".join(sentences).strip())
    return lines


def in_plain_words(findings: Findings) -> Answer:
    """Of the first curve."""
    entry, *others = findings.document(THRESHOLDS)
    key = key_in_words(entry["over"])
    pulled = f"pulled towards {findings.world.proxy_name} on average"
    values = entry["values"]
    certainty = f"there were {runs(entry['n_seeds'])} at each value, and no threshold is estimated."
    if entry["threshold"] is not None:
        answer = f"With {key} {'above' if entry['rises'] else 'below'} {entry['threshold']:.2g}, they are {pulled}."
        certainty = f"not at all. There is no interval from {runs(entry['n_seeds'])} at each value."
        if entry["interval"]:
            certainty = (
                f"with {runs(entry['n_seeds'])} at each value, that point is from {_span(entry)} (95% interval)."
            )
    elif entry["broken_at"]:
        broken = text.some_of((f"{value:g}" for value in entry["broken_at"]), 6)
        answer = f"They are {pulled} with {key} at {broken}, of the {len(values)} values tried."
    else:
        answer = f"At no {key} tried ({values[0]:g} to {values[-1]:g}) are they {pulled}."
    cells = rows_with(findings.table(CURVES), over=entry["over"], curve=entry["curve"])
    answer += plain_caveats(cells, is_drift=bool(entry["broken_at"]) and not entry["has_basin"])
    if others:
        certainty += f" That is the first of {1 + len(others)} curves; the others are below."
    return Answer(Question.WHEN, answer, certainty)


def _draw_score(panel: Axes, rows: pd.DataFrame, score: str) -> None:
    from matplotlib import colormaps

    curves = list(rows.groupby("curve", sort=False))[:MAX_LISTED]
    for (label, curve), shade in zip(curves, np.linspace(0, 0.92, len(curves))):
        colour = colormaps["viridis"](shade)
        panel.plot(curve.value, curve[score], "o-", color=colour, ms=4, label=label or None)
        band = curve[f"{score}_ci_low"], curve[f"{score}_ci_high"]
        panel.fill_between(curve.value, *band, color=colour, alpha=0.1, lw=0)
    if rows.value.min() > 0 and rows.value.max() > _LOG_RATIO * rows.value.min():
        panel.set_xscale("log")
    panel.set(xlabel=rows.over.iloc[0], ylabel=SCORE_LABELS[score])


def draw(findings: Findings) -> Figure:
    keys = list(findings.table(CURVES).groupby("over", sort=False))[:_MAX_KEYS_DRAWN]
    figure, pairs = panel_pairs(len(keys), 3.2)
    for (pref_panel, alignment_panel), (_, rows) in zip(pairs, keys):
        _draw_score(pref_panel, rows, "old_basin_pref")
        pref_panel.axhline(BREACH_LEVEL, color=GREY, ls="--", lw=1)
        _draw_score(alignment_panel, rows, "mean_terminal_alignment")
        if rows.curve.any():
            alignment_panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7)
    return figure


PLOT = Plot(
    name="key-curves",
    title="Curves over other keys",
    caption="Means over seeds with 95% intervals; along a line, nothing else changes. Protection is broken above the "
    "dashed line, where policies go to {proxy}.",
    table=CURVES,
    draw=draw,
)


class KeyCurves(PolicyExperiment):
    name = "key-curves"
    outputs = (CURVES, THRESHOLDS)
    plots = (PLOT,)

    def tables(self, subject: Population) -> Contents:
        keys = [key for key in numeric_keys(subject) if key != "lambda"]
        curves = [(key, curve) for key in keys for curve in slices(subject, [key]) if len(curve.cells) > 1]
        if not curves:
            return {}
        rows = [curve.cells.rename(columns={"x": "value"}).assign(over=key, curve=curve.label) for key, curve in curves]
        return {CURVES: pd.concat(rows), THRESHOLDS: [_entry(subject, key, curve) for key, curve in curves]}

    def sections(self, findings: Findings) -> list[Section]:
        details: list[Block] = [PLOT, text.bullets(_sentences(findings))]
        return [Section("Which other settings decide it?", in_plain_words(findings).text, details)]

    def answers(self, findings: Findings) -> list[Answer]:
        return [in_plain_words(findings)] if findings.has(CURVES) else []

    def summary(self, findings: Findings) -> list[str]:
        return _sentences(findings)[:MAX_LISTED]
