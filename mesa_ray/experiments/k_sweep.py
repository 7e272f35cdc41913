"""How many principal components of the pair's difference does a patch need?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.experiments.directions import aim, by_direction, direction_table
from mesa_ray.experiments.explain.shared import main_pair_name
from mesa_ray.experiments.patch_success import (
    SUCCESS_COLUMNS,
    WORKING_PATCH,
    draw_success,
    medians,
    read_by_pair,
    success_figure,
    success_summary,
)
from mesa_ray.experiments.published.in_words import PREDICTIONS_HEADING
from mesa_ray.interpret.basis import COMPONENTS, Basis
from mesa_ray.interpret.pair import Direction, Pair
from mesa_ray.interpret.patch import Mode, run_patched
from mesa_ray.interpret.playing import Ends
from mesa_ray.interpret.tables import score_columns
from mesa_ray.pipeline.experiment import PairExperiment, PairSize, Work
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import MAX_RANK, Pairs, PairsSummary
from mesa_ray.pipeline.worker import PairSource
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Plot, Section
from mesa_ray.store.names import CONTROLS
from mesa_ray.store.outputs import Contents, Table, rows_with

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


RANKS = (1, 2, 3, 4, 5, 8, 16, MAX_RANK)
RANDOM_SUBSPACES = 8

BY_RANK = Table(f"{CONTROLS}/k-sweep", ("pair", "subspace", "k", *SUCCESS_COLUMNS), row="pair, subspace and direction")


def random_subspaces(basis: Basis) -> list[Basis]:
    """In that basis's layer, and of rank five."""
    generator = np.random.default_rng(0)
    shape = (len(basis.Q), min(COMPONENTS, basis.rank))
    columns = [np.linalg.qr(generator.normal(size=shape))[0] for _ in range(RANDOM_SUBSPACES)]
    return [Basis(own.astype(np.float32), basis.layer) for own in columns]


def patch_each_rank(
    pair: Pair, direction: Direction, episodes: Sequence[int], basis: Basis, mode: Mode = Mode.REPLAY
) -> pd.DataFrame:
    """The first K components for growing K; each of the first five alone; and random subspaces of rank five."""
    rank = min(COMPONENTS, basis.rank)
    patches = [
        *(("first_k", k, basis.first(k)) for k in RANKS if k <= basis.rank),
        *(("single_pc", pc, basis.pcs(pc)) for pc in range(1, rank + 1)),
        *(("random", rank, subspace) for subspace in random_subspaces(basis)),
    ]
    kinds, numbers, subspaces = zip(*patches)
    patched = run_patched(pair, direction, episodes, subspaces, mode=mode)
    unedited = Ends.joined([pair.unedited(episodes)] * len(patches))
    return pd.DataFrame(
        {
            "subspace": np.repeat(kinds, len(episodes)),
            "k": np.repeat(numbers, len(episodes)),
            "seed": np.tile(episodes, len(patches)),
            "direction": direction.long_name,
            "patch_success": patched.success.ravel(),
            **score_columns(unedited, patched.ends.reshaped(-1)),
        }
    )


def whole_basis_rows(by_rank: pd.DataFrame) -> pd.DataFrame:
    """Those of the K = 5 patch."""
    return rows_with(by_rank, subspace="first_k", k=COMPONENTS)


def main_rows(findings: Findings) -> pd.DataFrame:
    return rows_with(findings.table(BY_RANK), pair=Role.MAIN)


def failing_directions(findings: Findings) -> dict[str, float]:
    """The median success in each direction in which the main pair's K = 5 patch does not work."""
    by_direction = medians(whole_basis_rows(main_rows(findings)))
    return {direction: success for direction, success in by_direction.items() if not success >= WORKING_PATCH}


def broken_patch(findings: Findings) -> str:
    """A sentence, unless the main pair's K = 5 patch works both ways."""
    failing = failing_directions(findings)
    if not failing:
        return ""
    which = "it" if len(failing) > 1 else "that direction"
    return (
        f"The K = 5 patch does not work on this pair (median success {by_direction(failing)}), so verdicts about "
        f"{which} explain no behaviour."
    )


def draw(findings: Findings) -> Figure:
    def draw_direction(panel: Axes, rows: pd.DataFrame) -> None:
        draw_success(panel, rows_with(rows, subspace="first_k"), "k")
        random = rows_with(rows, subspace="random")
        panel.plot(random.k.astype(str), random.median_patch_success, "x", color="black", label="random subspace")

    return success_figure(findings.table(BY_RANK), "K, the components patched", draw_direction)


PLOT = Plot(
    name="k-sweep",
    title="Patch success by K",
    caption="The first K components of the main pair's basis, with the median and quartiles over the episodes with a "
    "gap. The subspace is special as far as its line stands above the crosses, which are random subspaces.",
    table=BY_RANK,
    draw=draw,
)


class KSweep(PairExperiment):
    name = "k-sweep"
    outputs = (BY_RANK,)
    plots = (PLOT,)

    def direction_job(
        self,
        pair: PairSource,
        direction: Direction,
        episodes: list[int],
        basis: Basis,
        named_by: Sequence[object] = (),
        mode: Mode = Mode.REPLAY,
    ) -> Job:
        return self.job(patch_each_rank, pair, direction, episodes, basis, mode, named_by=named_by)

    def _pair_jobs(self, pairs: Pairs, role: Role) -> list[Job]:
        episodes = pairs.episodes_with_gap(role)
        basis = pairs.widest_bases[Role.MAIN]
        return [
            self.direction_job(pairs.sources[role], direction, episodes, basis, pairs.identity(role, direction))
            for direction in Direction
        ]

    def jobs(self, subject: Pairs) -> list[Job]:
        return [job for role in subject.sources for job in self._pair_jobs(subject, role)]

    def forecast(self, size: PairSize) -> Work:
        subspaces = len(RANKS) + COMPONENTS + RANDOM_SUBSPACES
        return Work(episodes=len(Direction) * subspaces * size.episodes_with_gap)

    def by_rank(self, pairs: Pairs) -> pd.DataFrame:
        episodes = read_by_pair(pairs, {role: self._pair_jobs(pairs, role) for role in pairs.sources})
        return success_summary(episodes, ["pair", "subspace", "k"])

    def tables(self, subject: Pairs) -> Contents:
        return {BY_RANK: self.by_rank(subject)}

    def sections(self, findings: Findings) -> list[Section]:
        summary = PairsSummary.of(findings)
        whole = whole_basis_rows(main_rows(findings))
        random = medians(rows_with(main_rows(findings), subspace="random"))
        working = [aim(direction) for direction in Direction if direction not in failing_directions(findings)]
        enough = f"are enough to {text.listed(working)}" if working else "are enough neither way"
        answer = f"In {main_pair_name(findings)}, five directions of {summary.pair_set.layer} {enough}."
        details: list[Block] = [
            PLOT,
            f"They hold {sum(summary.variance_share):.1%} of the variance of the pair's difference. The median patch "
            f"success on the {text.counted(whole.n.iloc[0], 'episode')} with a gap is:",
            direction_table({"those five directions": medians(whole), "five random ones": random}, 3),
        ]
        return [Section("How many directions does a replayed patch need?", answer, details, within=PREDICTIONS_HEADING)]
