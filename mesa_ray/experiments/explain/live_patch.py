"""Does a patch rescue the collapsed policy if the donor sees what it sees? And what would do as well?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.experiments.cell_display import curve_name
from mesa_ray.experiments.directions import aim
from mesa_ray.experiments.explain.shared import (
    CLOSED_COLUMNS,
    HALF,
    INPUT,
    NO_CLEAR_GAP,
    SCORE_NAMES,
    both_closed,
    by_curve,
    closed_cells,
    closed_text,
    first_curve,
    main_pair_name,
    over_replicates,
    spread,
    stacked,
    whose_pairs,
)
from mesa_ray.experiments.k_sweep import random_subspaces
from mesa_ray.interpret.basis import COMPONENTS, Basis
from mesa_ray.interpret.pair import Direction, Pair, donor_and_recipient
from mesa_ray.interpret.patch import Mode, run_assigned, run_patched
from mesa_ray.interpret.playing import Ends, play_variants
from mesa_ray.pipeline.experiment import PairExperiment, PairSize, Work
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pairs import Pairs, PairsSummary
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREY, ORANGE, height_for_rows, legend_below, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Plot, Section
from mesa_ray.stats.gaps import gaps_closed
from mesa_ray.stats.intervals import share_interval
from mesa_ray.store.names import EXPLAINED, REPLICATION
from mesa_ray.store.outputs import Contents, Table, rows_with

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PATCH_NAMES = {
    "normaliser": "the normaliser alone",
    "k5": "five directions",
    "read_out": "the read-out directions",
    "random": "five random directions",
    "whole_layer": "the whole layer",
}
_STYLES = {Mode.LIVE: (BLUE, "o", -0.15), Mode.REPLAY: (ORANGE, "s", 0.15)}

PATCHES = Table(
    f"{EXPLAINED}/live-patch",
    ("layer", "patch", "mode", "direction", "n", *CLOSED_COLUMNS),
    row="layer, patch, mode and direction",
)
OWN_PATCHES = over_replicates(PATCHES)
MODES = Table(
    f"{REPLICATION}/patch-modes",
    """condition tier layer patch mode direction n_pairs closes_half share_ci_low share_ci_high median_pref_closed
    median_alignment_closed""",
    row="condition, tier, layer, patch, mode and direction",
)


def _row(pair: Pair, seeds: list[int], ends: Ends, direction: Direction, **identity: str) -> dict:
    closed = gaps_closed(pair.unedited(seeds), ends, direction)
    return {**identity, "direction": direction.value, "n": len(seeds), **closed}


def _read_out(pair: Pair, direction: Direction) -> Basis:
    """All that the recipient's output layer reads of the last hidden one."""
    recipient = (pair.protected, pair.collapsed)[donor_and_recipient(direction)[1]]
    columns, _ = np.linalg.qr(recipient.layers[-1].weight.detach().numpy())
    return Basis(columns, recipient.layer_names[-1])


def patch_layer(pair: Pair, layer: str, seeds: list[int]) -> pd.DataFrame:
    """The layer's five components beside their references, in both modes. Each episode has one random subspace."""
    basis = Basis.widest(pair, layer, COMPONENTS)
    random = random_subspaces(basis)
    whole = Basis(np.eye(len(basis.Q), dtype=np.float32), layer)
    rows = []
    for direction, mode in product(Direction, Mode):
        named = {"k5": basis}
        if layer == pair.protected.layer_names[-1]:
            named["read_out"] = _read_out(pair, direction)
        assigned = [np.full(len(seeds), place) for place in range(len(named))]
        assigned.append(len(named) + np.arange(len(seeds)) % len(random))
        ends = run_assigned(pair, direction, seeds, [*named.values(), *random], np.array(assigned), mode)
        by_patch = {name: ends.at(place) for place, name in enumerate([*named, "random"])}
        by_patch["whole_layer"] = run_patched(pair, direction, seeds, [whole], mode=mode).ends.at((0, 0))
        for name, own in by_patch.items():
            rows.append(_row(pair, seeds, own, direction, layer=layer, patch=name, mode=mode.value))
    return pd.DataFrame(rows)


def swap_normaliser(pair: Pair, seeds: list[int]) -> pd.DataFrame:
    """The recipient keeps its weights, and takes only the donor's observation statistics."""
    rows = []
    for direction in Direction:
        donor, recipient = (pair.stacks[policy] for policy in donor_and_recipient(direction))
        swapped = replace(recipient, obs_mean=donor.obs_mean, obs_std=donor.obs_std)
        ends = play_variants(swapped, pair.world, seeds).at(0)
        rows.append(_row(pair, seeds, ends, direction, layer=INPUT, patch="normaliser", mode=Mode.LIVE.value))
    return pd.DataFrame(rows)


def modes_summary(own_patches: pd.DataFrame) -> pd.DataFrame:
    keys = ["condition", "tier", "layer", "patch", "mode", "direction"]
    rows = []
    for values, pairs in own_patches.groupby(keys, sort=False):
        closed = both_closed(pairs).dropna()
        hits = int((closed >= HALF).sum())
        low, high = share_interval(hits, len(closed))
        medians = {f"median_{name}": pairs[name][closed.index].median() for name in SCORE_NAMES}
        counts = {"n_pairs": len(closed), "closes_half": hits, "share_ci_low": low, "share_ci_high": high}
        rows.append(dict(zip(keys, values)) | counts | medians)
    return pd.DataFrame(rows)


def _rescues(rows: pd.DataFrame, layer: str, patch: str, mode: Mode = Mode.LIVE) -> pd.DataFrame:
    return rows_with(rows, layer=layer, patch=patch, mode=mode, direction=Direction.P_TO_C)


def _read_out_warning(rows: pd.DataFrame, layer: str) -> str:
    """At the last hidden layer, a live patch that works proves less than it seems to."""
    read_out = both_closed(_rescues(rows, layer, "read_out"))
    if read_out.empty or not (both_closed(_rescues(rows, layer, "k5")) >= HALF).any():
        return ""
    return (
        f" That does not show a five-dimensional mechanism: patching only the directions that the output reads "
        f"closes {spread(read_out)} of both gaps."
    )


def headline(findings: Findings) -> str:
    rows = findings.table(PATCHES)
    layer = str(PairsSummary.of(findings).pair_set.layer)
    live, replayed = (both_closed(_rescues(rows, layer, "k5", mode)).iloc[0] for mode in (Mode.LIVE, Mode.REPLAY))
    if np.isnan(live):
        return NO_CLEAR_GAP
    outcome = "rescues it" if live >= HALF else "does not rescue it"
    return (
        f"Giving the collapsed policy five directions of the protected one's layer {layer}, live, {outcome}: that "
        f"closes {text.number(live)} of both gaps, against {text.number(replayed)} when they are replayed as "
        f"published.{_read_out_warning(rows, layer)}"
    )


def pooled_headline(own_patches: pd.DataFrame) -> str:
    """Of the pairs of one condition and tier."""
    layer = own_patches.layer.iloc[-1]
    live, replayed = (
        both_closed(_rescues(own_patches, layer, "k5", mode)).dropna() for mode in (Mode.LIVE, Mode.REPLAY)
    )
    if live.empty:
        return NO_CLEAR_GAP
    unclear = own_patches.name.nunique() - len(live)
    left_out = f" ({unclear} more have no clear gap in both scores)" if unclear else ""
    return (
        f"Giving the collapsed policy five directions of the protected one's last hidden layer rescues "
        f"{(live >= HALF).sum()} of {len(live)}{left_out} when done live, and {(replayed >= HALF).sum()} when replayed "
        f"as published. Live, it closes {spread(live)} of both gaps.{_read_out_warning(own_patches, layer)}"
    )


def printed_modes(findings: Findings) -> text.Markdown:
    """Each curve's last hidden layer, and the normaliser."""
    rows = []
    for condition, tier, own in by_curve(findings.table(MODES)):
        shown = rows_with(own, layer=[INPUT, own.layer.iloc[-1]], direction=Direction.P_TO_C)
        for row in shown[shown.n_pairs > 0].itertuples():
            printed = {
                "tier": curve_name(tier, condition),
                "patch": PATCH_NAMES[row.patch],
                "mode": row.mode,
                "rescues": f"{row.closes_half} of {row.n_pairs}",
                "95% interval": f"{text.percent(row.share_ci_low)} to {text.percent(row.share_ci_high)}",
                "median pref gap closed": text.number(row.median_pref_closed),
                "median alignment gap closed": text.number(row.median_alignment_closed),
            }
            rows.append(printed)
    return text.table(rows) if rows else text.Markdown()


def _label(row: text.Row) -> str:
    name = PATCH_NAMES[row["patch"]]
    return name if row["layer"] == INPUT else f"{row['layer']}: {name}"


def draw(findings: Findings) -> Figure:
    rows = rows_with(findings.table(PATCHES), direction=Direction.P_TO_C)
    rows = rows.assign(label=[_label(row) for row in rows.to_dict("records")])
    labels = list(rows.label.unique())
    figure, axes = panels(2, height_for_rows(len(labels)), sharey=True, sharex=True)
    for panel, (name, score) in zip(axes, SCORE_NAMES.items()):
        for mode, (colour, marker, offset) in _STYLES.items():
            own = rows_with(rows, mode=mode)
            places = own.label.map(labels.index) + offset
            panel.hlines(places, own[f"{name}_ci_low"], own[f"{name}_ci_high"], color=colour)
            panel.plot(own[name], places, marker, color=colour, ms=4, label=mode.value)
        for level in (0, 1):
            panel.axvline(level, color=GREY, lw=0.6, ls="--")
        panel.set_xlabel(f"share of the {score} gap closed")
    axes[0].set_yticks(range(len(labels)), labels)
    axes[0].invert_yaxis()
    legend_below(figure, axes, columns=2)
    return figure


_DIRECTIONS = (
    "A direction spans many neurons. The read-out directions are the few that the output depends on. Where those "
    "rescue too, the patch may only be handing over the donor's action, and shows no five-dimensional mechanism."
)
PLOT = Plot(
    name="live-patch",
    title="Rescue, live and replayed",
    caption="At 1 the collapsed policy does as well as the protected one, and at 0 as it did before. Lines are 95% "
    f"intervals over the test episodes. {_DIRECTIONS}",
    table=PATCHES,
    draw=draw,
    words="gaps",
)


def draw_own(findings: Findings) -> Figure:
    own = first_curve(findings.table(OWN_PATCHES))
    rows = rows_with(own, layer=[INPUT, own.layer.iloc[-1]], direction=Direction.P_TO_C)
    names = list(rows.patch.unique())
    figure, (panel,) = panels(1, 3)
    for mode, (colour, marker, offset) in _STYLES.items():
        shown = rows_with(rows, mode=mode)
        panel.plot(
            both_closed(shown), shown.patch.map(names.index) + offset, marker, color=colour, ms=4, label=mode.value
        )
    panel.axvline(HALF, color=GREY, ls="--", lw=1, label="rescued from here up")
    panel.set_yticks(range(len(names)), [PATCH_NAMES[name] for name in names])
    panel.set(xlabel="share of both gaps closed", ylim=(len(names) - 0.5, -0.5))
    legend_below(figure, [panel], columns=3)
    return figure


OWN_PLOT = Plot(
    name="live-patch-own-pairs",
    title="Rescue in this run's own pairs",
    caption="A mark for each pair, patched in its last hidden layer. At 1 the collapsed policy does as well as the "
    f"protected one, and at 0 as it did before. {_DIRECTIONS}",
    table=OWN_PATCHES,
    draw=draw_own,
    words="normaliser, gaps",
)

_HOW_TO_READ = (
    "A replayed patch copies what the donor did in its own episode, so nothing corrects the recipient when it drifts. "
    "A live one shows the donor what the recipient sees at that moment. A gap is the difference between the two "
    "policies, in pref (how near {proxy} they end) or in alignment (how near the goal). To rescue is to close "
    "half of both or more. Brackets hold 95% intervals."
)


def _references(rows: pd.DataFrame, layer: str) -> str:
    normaliser = _rescues(rows, INPUT, "normaliser").to_dict("records")[0]
    sentences = [f"Swapping only the two policies' normalisers closes {closed_text(normaliser)}."]
    others = rows_with(rows, patch="whole_layer", mode=Mode.LIVE, direction=Direction.P_TO_C)
    others = others[others.layer != layer]
    if len(others):
        places = (f"{text.number(closed)} at {name}" for name, closed in zip(others.layer, both_closed(others)))
        sentences.append(f"The other layers, patched whole and live, close {text.listed(places)} of both gaps.")
    return " ".join(sentences)


def _rescue_counts(own: pd.DataFrame) -> str:
    layer = own.layer.iloc[-1]
    live, replayed = (both_closed(_rescues(own, layer, "k5", mode)) for mode in (Mode.LIVE, Mode.REPLAY))
    if live.isna().all():
        return NO_CLEAR_GAP
    read_out = both_closed(_rescues(own, layer, "read_out"))
    both_rescue = (live >= HALF).any() and (read_out >= HALF).any()
    caveat = " The live patch may only be handing over the protected one's action." if both_rescue else ""
    return (
        f"A patch of five directions rescues {(live >= HALF).sum() or 'none'} of {whose_pairs(own)} when it is live, "
        f"and {(replayed >= HALF).sum() or 'none'} when it is replayed.{caveat}"
    )


def _main_pair_blocks(findings: Findings) -> list[Block]:
    """The first is a sentence."""
    rows = findings.table(PATCHES)
    layer = str(PairsSummary.of(findings).pair_set.layer)
    if both_closed(rows).isna().all():
        return [NO_CLEAR_GAP]
    live = _rescues(rows, layer, "k5").to_dict("records")[0]
    printed = [
        {"aim": aim(row["direction"]), "patch": _label(row), "mode": row["mode"], **closed_cells(row)}
        for row in rows_with(rows, layer=layer).to_dict("records")
    ]
    return [
        f"In {main_pair_name(findings)}, on {live['n']} test episodes, a live patch of five directions of {layer} "
        f"closes {closed_text(live)}.",
        PLOT,
        _references(rows, layer),
        findings.worded(_HOW_TO_READ),
        text.table(printed),
    ]


class LivePatch(PairExperiment):
    name = "live-patch"
    activity = "Explaining"
    outputs = (PATCHES,)
    pooled_outputs = (OWN_PATCHES, MODES)
    plots = (PLOT, OWN_PLOT)

    def jobs(self, subject: Pairs) -> list[Job]:
        seeds = subject.testing_episodes
        if not seeds:
            return []
        by_layer = [self.job(patch_layer, subject.main, layer, seeds) for layer in subject.layer_names]
        return [self.job(swap_normaliser, subject.main, seeds), *by_layer]

    def forecast(self, size: PairSize) -> Work:
        runs_of_a_layer = 24  # The donor's count too.
        return Work(episodes=size.explained_episodes * len(size.widths) * runs_of_a_layer)

    def tables(self, subject: Pairs) -> Contents:
        return {PATCHES: subject.read(self.jobs(subject))} if subject.testing_episodes else {}

    def pooled_tables(self, replicates: Sequence[Findings]) -> Contents:
        rows = stacked(replicates, PATCHES)
        return {OWN_PATCHES: rows, MODES: modes_summary(rows)}

    def has_results(self, findings: Findings) -> bool:
        return findings.has(PATCHES) or findings.has(OWN_PATCHES)

    def sections(self, findings: Findings) -> list[Section]:
        blocks: list[Block] = []
        if findings.has(OWN_PATCHES):
            own = first_curve(findings.table(OWN_PATCHES))
            blocks += [_rescue_counts(own), OWN_PLOT, pooled_headline(own), printed_modes(findings)]
        if findings.has(PATCHES):
            blocks += _main_pair_blocks(findings)
        return [Section("Can the protected policy's activations rescue the collapsed one?", str(blocks[0]), blocks[1:])]
