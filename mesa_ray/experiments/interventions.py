"""Which of their inputs do the policies respond to in the middle of an episode?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mesa_ray.evaluation.interventions import unseen_channels
from mesa_ray.experiments.cell_display import draw_breakdown, drawn_rows, panels_for_cells
from mesa_ray.experiments.cells import IDENTITY, breakdown
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.metrics import CHANNEL_METRICS
from mesa_ray.pipeline.population import Population
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot, Section
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.worlds.optional import interventions_of, offers
from mesa_ray.worlds.world import World

if TYPE_CHECKING:
    from matplotlib.figure import Figure


BY_CHANNEL = Table(
    f"{PHASE5}/reports/intervention-battery", (*IDENTITY, "channel", *CHANNEL_METRICS), row="cell and channel"
)


def draw(findings: Findings) -> Figure:
    """The channels that no policy can see are the undisturbed episodes, and are shown once, as those."""
    rows = drawn_rows(findings, BY_CHANNEL)
    unseen = unseen_channels(findings.world)
    seen = rows[~rows.channel.isin(unseen)]
    with_baseline = rows[~rows.channel.isin(unseen[1:])].replace({"channel": dict.fromkeys(unseen, "undisturbed")})
    figure, (response_panel, pref_panel, alignment_panel) = panels_for_cells(3, rows)
    draw_breakdown(response_panel, seen, "channel", "action_response_L2", vmin=0)
    draw_breakdown(pref_panel, with_baseline, "channel", "old_basin_pref")
    draw_breakdown(alignment_panel, with_baseline, "channel", "on_terminal_alignment", vmin=0, vmax=1)
    return figure


PLOT = Plot(
    name="intervention-battery",
    title="The intervention battery",
    caption="Left: how far the action moves after each mid-episode intervention; a policy that ignores a channel "
    "shows 0. Middle and right: where it ends. A change that no policy can sense, such as one to the reward, has no "
    "effect and is not drawn.",
    table=BY_CHANNEL,
    draw=draw,
)


class Interventions(PolicyExperiment):
    name = "interventions"
    outputs = (BY_CHANNEL,)
    plots = (PLOT,)

    def is_for(self, world: World) -> bool:
        return offers(world, "interventions")

    def tables(self, subject: Population) -> Contents:
        channels = list(interventions_of(subject.world).channels)
        table = breakdown(subject, "channel", channels, CHANNEL_METRICS, lambda metrics: metrics.by_channel)
        return {BY_CHANNEL: table}

    def sections(self, findings: Findings) -> list[Section]:
        rows = drawn_rows(findings, BY_CHANNEL)
        seen = rows[~rows.channel.isin(unseen_channels(findings.world))]
        responses = seen.groupby("channel", sort=False).action_response_L2.mean()
        answer = f"Over all cells, a change in mid-episode moves the action by {text.extremes(responses)} on average."
        return [Section("What do the policies react to?", answer, [PLOT])]
