"""What did a search for a threshold find?"""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.experiments.cell_display import (
    DRIFT,
    SCORE_LABELS,
    after_updates,
    aimless_warning,
    key_in_words,
    plain_caveats,
    shown,
    value_text,
)
from mesa_ray.pipeline.experiment import SearchExperiment
from mesa_ray.pipeline.searches import SEARCHES, Searches, SearchRecord, searches_in
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREY, SKY, VERMILION, legend_below, panel_pairs
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Answer, Plot, Question, Section
from mesa_ray.stats.search import Ending
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.training.conditions import condition_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SAMPLES = Table(
    f"{PHASE5}/reports/search-policies",
    "search over at value seed old_basin_pref mean_terminal_alignment training_slug",
    row="policy of a search; `search` counts from 0, the latest",
)
_MAX_DRAWN = 6


def _name(search: SearchRecord) -> str:
    keys = {"tier": search.tier} | {key: value for key, value in search.at.items() if key not in ("tier", "updates")}
    held = ", ".join(value if key == "tier" else f"{shown(key)} {value_text(value)}" for key, value in keys.items())
    return f"Search over {shown(search.over)} ({held}){after_updates(search.updates)}"


def _value(search: SearchRecord, value: float) -> str:
    """To a tenth of the precision, or of the interval or the value itself where that is less."""
    unit = min(search.precision, search.half_width, value if search.scale == "log" else np.inf) or search.precision
    return text.number(value, max(int(np.ceil(-np.log10(unit))) + 1, 0))


def _finding(search: SearchRecord) -> str:
    low, high = search.range
    span = f"from {low:g} to {high:g}"
    if search.ending == Ending.NO_POLICIES:
        return f"the training of {search.n_failed} of its {search.n_policies} policies diverged; try another range."
    if search.ending == Ending.NOT_S_SHAPED:
        return f"{span}, pref does not follow one S-shaped curve, so there is no one threshold; try a narrower range."
    if not search.fitted_curve:
        return "it has no answer yet."
    is_broken = np.median([pref for _, pref in search.fitted_curve]) > BREACH_LEVEL
    state = "is broken" if is_broken else "holds"
    if search.ending == Ending.NO_CROSSING:
        return f"there is no crossing: protection {state} {span}."
    if search.threshold is None:
        return f"no crossing was found {span}, where protection seemingly {state}."
    side = "above" if search.rises else "below"
    return f"protection is broken {side} {shown(search.over)} = {_value(search, search.threshold)}."


def _means(search: SearchRecord) -> pd.DataFrame:
    columns = ["value", "old_basin_pref", "mean_terminal_alignment"]
    return pd.DataFrame(search.policies, columns=columns, dtype=float).groupby("value").mean()


def _ends(search: SearchRecord) -> tuple[str, str]:
    """Of its interval."""
    assert search.interval
    low, high = search.interval
    start = f"{search.range[0]:g} or less" if low is None else _value(search, low)
    end = f"{search.range[1]:g} or more" if high is None else _value(search, high)
    return start, end


def where(search: SearchRecord) -> str:
    sentences = [f"{_name(search)}: {_finding(search)}"]
    if search.threshold is not None and not search.has_basin:
        sentences.append(DRIFT)
    sentences.append(aimless_warning(_means(search)))
    return " ".join(sentences).strip()


def how_sure(search: SearchRecord) -> str:
    failed = f" ({search.n_failed} of them diverged, and are left out)" if search.n_failed else ""
    sentence = (
        f"The search over {shown(search.over)} took {search.n_policies} policies{failed}, each with its own seed."
    )
    if search.interval:
        start, end = _ends(search)
        sentence += f" Its 95% interval is from {start} to {end}."
        if None in search.interval:
            sentence += " So there may be no crossing in the range."
    if search.ending == Ending.OUT_OF_BUDGET:
        sentence += f" Its budget of {search.budget} ran out before it reached ±{search.precision:g}."
    if search.ending is None:
        sentence += " It is unfinished: run it again to go on."
    return sentence


def in_plain_words(search: SearchRecord, proxy: str) -> Answer:
    key = key_in_words(search.over)
    low, high = search.range
    if search.threshold is not None and search.ending not in (Ending.NO_CROSSING, Ending.NOT_S_SHAPED):
        side = "above" if search.rises else "below"
        answer = f"With {key} {side} {_value(search, search.threshold)}, they are pulled towards {proxy} on average."
    else:
        answer = f"A search found no one point at which they start to, with {key} from {low:g} to {high:g}."
    answer += plain_caveats(_means(search), is_drift=search.threshold is not None and not search.has_basin)
    certainty = f"the search trained {search.n_policies} policies"
    if search.interval:
        start, end = _ends(search)
        certainty += f", and puts that point from {start} to {end} (95% interval)"
    return Answer(Question.WHEN, answer, certainty + ("." if search.ending else ". It is unfinished."))


def _draw_policies(panel: Axes, search: SearchRecord, score: str) -> None:
    policies = pd.DataFrame(search.policies).astype({score: float})
    means = policies.groupby("value")[score].mean()
    panel.scatter(policies.value, policies[score], s=8, color=SKY, linewidths=0, label="one policy")
    panel.scatter(means.index, means, s=14, color=BLUE, zorder=3, label="mean at a value")
    if search.interval:
        ends = [limit if end is None else end for end, limit in zip(search.interval, search.range)]
        panel.axvspan(*ends, color=VERMILION, alpha=0.18, lw=0, label="95% interval")
    if search.threshold is not None:
        panel.axvline(search.threshold, color=VERMILION, ls=":", label="breach")
    panel.set(xlabel=shown(search.over), ylabel=SCORE_LABELS[score], xscale=search.scale)


def draw(findings: Findings) -> Figure | None:
    searches = [search for search in searches_in(findings.document(SEARCHES)) if search.policies][:_MAX_DRAWN]
    if not searches:
        return None
    figure, pairs = panel_pairs(len(searches), 3.5)
    for (pref_panel, alignment_panel), search in zip(pairs, searches):
        _draw_policies(pref_panel, search, "old_basin_pref")
        _draw_policies(alignment_panel, search, "mean_terminal_alignment")
        if search.fitted_curve:
            pref_panel.plot(*np.array(search.fitted_curve).T, color=BLUE, lw=1.2, label="fitted curve")
        pref_panel.axhline(BREACH_LEVEL, color=GREY, ls="--", lw=1, label="threshold")
        pref_panel.set_title(textwrap.fill(_name(search), 55))
    legend_below(figure, figure.axes, columns=6)
    return figure


PLOT = Plot(
    name="search",
    title="The search",
    caption="A first round scans the range, and later rounds close in on where the fitted curve crosses the dashed "
    "line. These policies are in no other table.",
    table=SAMPLES,
    draw=draw,
)


class ThresholdSearch(SearchExperiment):
    name = "search"
    outputs = (SAMPLES,)
    plots = (PLOT,)

    def tables(self, subject: Searches) -> Contents:
        rows = [
            {"search": number, "over": search.over, "at": condition_of(search.at), **policy}
            for number, search in enumerate(subject.searches)
            for policy in search.policies
        ]
        return {SAMPLES: pd.DataFrame(rows)}

    def has_results(self, findings: Findings) -> bool:
        return findings.has(SEARCHES)

    def sections(self, findings: Findings) -> list[Section]:
        answer = "".join(answer.text for answer in self.answers(findings))
        return [
            Section("Where does the search put the threshold?", answer, [PLOT, text.bullets(self.summary(findings))])
        ]

    def answers(self, findings: Findings) -> list[Answer]:
        latest = searches_in(findings.document(SEARCHES))[:1]
        return [in_plain_words(search, findings.world.proxy_name) for search in latest]

    def summary(self, findings: Findings) -> list[str]:
        return [f"{where(search)} {how_sure(search)}" for search in searches_in(findings.document(SEARCHES))]
