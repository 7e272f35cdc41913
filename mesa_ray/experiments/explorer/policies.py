"""The explorer of a folder's policies: each one's episodes and action field, at each of its snapshots."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
import torch

from mesa_ray.errors import UserError
from mesa_ray.evaluation.runner import STATE, Episodes, run_episodes, stacks_by_world
from mesa_ray.experiments.explorer.encoding import (
    EPISODES_SHOWN,
    compact,
    encoded_episodes,
    encoded_field,
    encoded_scene,
)
from mesa_ray.experiments.explorer.fields import action_field, has_field
from mesa_ray.experiments.explorer.sample import charts_of, shown_episodes, shown_updates
from mesa_ray.pipeline.evaluation import batches
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.population import POLICIES, Population
from mesa_ray.pipeline.shards import shard_file
from mesa_ray.pipeline.worker import Worker
from mesa_ray.policy.network import Policy
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Explorer, Section, Shown
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.formats import Json, parquet_bytes
from mesa_ray.store.names import EXPLORER
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.store.results import Results
from mesa_ray.worlds.optional import offers
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import World

_PLAYED = ["training_slug", "update", "paths", "scenes", "field", "field_scene"]
FRAMES = Table(
    f"{EXPLORER}/frames",
    ("chart", "axis", "setting", "tick", "seed", "pref", "alignment", *_PLAYED),
    row="policy that the page shows, and snapshot; `update` is 0 for a brought policy",
)
_AS_BROUGHT = 0


def _snapshots(results: Results, record: PolicyRecord) -> dict[int, Policy]:
    """By update. Snapshots may have been deleted to save room, and the policy itself is then all there is."""
    *earlier, last = shown_updates(record)
    snapshots = {}
    with suppress(UserError):
        snapshots = {update: record.load(results, update) for update in earlier}
    return snapshots | {last if record.origin == "trained" else _AS_BROUGHT: record.load(results)}


@dataclass(frozen=True)
class FramesJob(Job):
    """Policies of one cell."""

    policies: Sequence[PolicyRecord]
    shards: Sequence[str] = ()
    core_seconds: float = 0.5

    @torch.no_grad()
    def run(self, worker: Worker) -> None:
        frames = [
            (record.training_slug, update, policy)
            for record in self.policies
            for update, policy in _snapshots(worker.results, record).items()
        ]
        rows = []
        for world, stack, places in stacks_by_world([policy for _, _, policy in frames]):
            assert stack
            episodes = Episodes.of_seeds(world, shown_episodes(world, EPISODES_SHOWN))
            outcome = run_episodes(stack, episodes, record=[STATE])
            field = action_field(stack, world) if has_field(world) else None
            for index, place in enumerate(places):
                slug, update, _ = frames[place]
                row = {"training_slug": slug, "update": update, **encoded_episodes(outcome, index)}
                row["field"] = encoded_field(field, index) if field else ""
                row["field_scene"] = compact(field and encoded_scene(field.scene, world))
                rows.append(row)
        worker.results.write(self.shards[0], parquet_bytes(pd.DataFrame(rows, columns=_PLAYED)))


def _scores(record: PolicyRecord, update: int) -> Json:
    """On the whole slate, as the curves have them."""
    assert record.scores
    point = vars(record.scores)
    if update not in (_AS_BROUGHT, record.settings["updates"]):
        point = next(point for point in record.history if point["update"] == update)
    return {"pref": point["old_basin_pref"], "alignment": point["mean_terminal_alignment"]}


def _policy_data(rows: pd.DataFrame) -> Json:
    frames = [
        {
            "update": row.update,
            "pref": round(row.pref, 2),
            "alignment": round(row.alignment, 2),
            "paths": json.loads(row.paths),
            "field": row.field,
        }
        for row in rows.itertuples()
    ]
    last = rows.iloc[-1]
    scenes = {"scenes": json.loads(last.scenes), "fieldScene": json.loads(last.field_scene)}
    return {"seed": int(last.seed), "frames": frames, **scenes}


def _chart_data(name: str, rows: pd.DataFrame) -> Json:
    columns = [
        {"name": setting, "tick": tick, "policies": [_policy_data(own) for _, own in cell.groupby("seed")]}
        for (setting, tick), cell in rows.groupby(["setting", "tick"], sort=False)
    ]
    axis = rows["axis"].iloc[0]
    low = math.floor(min(rows.pref.min(), 0) - 0.1)
    high = math.ceil(max(rows.pref.max(), BREACH_LEVEL) + 0.1)
    return {
        "name": name,
        "axis": axis or "setting",
        "isCurve": bool(axis),
        "low": low,
        "high": high,
        "columns": columns,
    }


def _sample(frames: pd.DataFrame, findings: Findings) -> str:
    shown = frames.training_slug.nunique()
    everyone = len(findings.table(POLICIES))
    which = f"all {shown} policies"
    if shown < everyone:
        seeds = text.counted(frames.groupby(["chart", "setting"]).seed.nunique().max(), "seed")
        settings = text.counted(len(frames[["chart", "setting"]].drop_duplicates()), "setting")
        which = f"{shown} of the {everyone} policies: the first {seeds} of {settings}"
    moments = text.counted(frames.groupby("training_slug").size().max(), "moment")
    return (
        f"The explorer has {which}, each at up to {moments} of its training. It draws {EPISODES_SHOWN} of the "
        f"{len(SLATE)} test episodes, the first whose goal is far from {findings.world.proxy_name}."
    )


class PolicyExplorer(PolicyExperiment):
    name = "policy-explorer"
    outputs = (FRAMES,)
    activity = "Tracing paths"

    def is_for(self, world: World) -> bool:
        return offers(world, "scene")

    def _job(self, results: Results, policies: Sequence[PolicyRecord]) -> FramesJob:
        files = [policy.snapshot_file for policy in policies if policy.snapshot_file]
        sizes = [info and info.size for info in results.stat(files)]
        members = [(policy.source, policy.origin, shown_updates(policy)) for policy in policies]
        return FramesJob(policies, [shard_file(self.name, members, sizes, *self.version_inputs)])

    def jobs(self, subject: Population) -> list[Job]:
        columns = [column for chart in subject.shared(charts_of) for column in chart.columns]
        return [self._job(subject.results, batch) for column in columns for batch in batches(column.policies)]

    def tables(self, subject: Population) -> Contents:
        jobs = self.jobs(subject)
        if not jobs:
            return {}
        played = subject.read(jobs).sort_values("update", kind="stable").groupby("training_slug")
        rows = []
        for chart in subject.shared(charts_of):
            for column in chart.columns:
                place = {"chart": chart.name, "axis": chart.axis, "setting": column.name, "tick": column.tick}
                for policy in column.policies:
                    for frame in played.get_group(policy.training_slug).to_dict("records"):
                        rows.append(place | {"seed": policy.seed} | _scores(policy, frame["update"]) | frame)
        return {FRAMES: pd.DataFrame(rows).dropna(subset=["pref", "alignment"])}

    def sections(self, findings: Findings) -> list[Section]:
        frames = findings.table(FRAMES)
        data = {
            "charts": [_chart_data(str(name), rows) for name, rows in frames.groupby("chart", sort=False)],
            "level": BREACH_LEVEL,
            "slate": len(SLATE),
            "heightLabel": findings.worded("pref: towards {proxy} →"),
        }
        answer = "Click a dot to watch that policy, and drag the slider to go back through its training."
        caption = findings.worded("Above the dashed line a policy's pref says that it is pulled towards {proxy}. ")
        explorer = Explorer("policies", data, caption + _sample(frames, findings))
        return [Section("What does each policy do?", answer, figure=explorer, shown=Shown.ON_THE_PAGE)]
