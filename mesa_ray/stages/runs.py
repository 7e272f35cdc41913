"""One policy to train: what it is made from, where its files go, and whether the folder already has it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.store import names
from mesa_ray.store.formats import plain
from mesa_ray.store.results import Record, Results, fingerprint
from mesa_ray.store.versions import job_versions
from mesa_ray.training.cells import Cell
from mesa_ray.training.objectives import Objective
from mesa_ray.training.protocol import PUBLISHED_SETTINGS
from mesa_ray.training.settings import Settings


@dataclass(frozen=True)
class Source:
    """The checkpoint that a run goes on from."""

    slug: str
    file: str
    identity: str


@dataclass(frozen=True, eq=False)
class Run:
    variant: str
    run_label: str | None
    settings: Settings
    objective: Objective
    seed: int
    source: Source | None = None
    reset_optimizer: bool = False
    folder: str = ""
    cell_name: str = ""
    stage: int = 1  # its place in a curriculum
    columns: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_cell(cls, cell: Cell, seed: int) -> "Run":
        before = cell.before and cls.of_cell(cell.before, seed)
        return cls(
            cell.variant,
            cell.run_label,
            replace(cell.settings, updates=cell.stages[-1].updates),
            cell.objective,
            seed,
            Source(before.slug, before.checkpoint_file, before.inputs) if before else None,
            cell.reset_optimizer,
            f"{names.TRAINING}/",
            cell.name,
            len(cell.stages),
            cell.columns(),
        )

    @cached_property
    def slug(self) -> str:
        label = f"_{names.slug_label(self.run_label)}" if self.run_label else ""
        return f"{self.variant}_{self.settings.tier.lower()}_seed_{self.seed}{label}"

    @property
    def key(self) -> str:
        return policy_key(self.slug)

    @property
    def checkpoint_file(self) -> str:
        return f"{self.folder}checkpoints/{self.slug}.pt"

    @property
    def policy_file(self) -> str:
        return f"{self.folder}policies/{self.slug}.policy.json"

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """All that decides the policy. The tier and the departures from its published protocol give every setting."""
        return plain(
            {
                "origin": "trained",
                "tier": self.settings.tier,
                **self.settings.departures(),
                "lambda": self.objective.mix,
                "signature_shape": self.objective.shape.name,
                "signature_shape_definition": self.objective.shape.digest,
                "clean_reward": self.objective.clean,
                "seed": self.seed,
                "source_checkpoint": self.source and self.source.identity,
                "reset_optimizer": self.reset_optimizer,
                **dict(job_versions("training")),
            }
        )

    @cached_property
    def inputs(self) -> str:
        return fingerprint(self.recipe)

    def about(self) -> dict[str, Any]:
        """What a policy's record, and so the manifest, says of it before it exists."""
        return self.columns | {
            "seed": self.seed,
            "init_seed": self.seed if self.settings.init_seed is None else self.settings.init_seed,
            "training_slug": self.slug,
            "pretrain_slug": self.source and self.source.slug,
            "source_checkpoint": self.source and self.source.file,
            "policy_file": self.policy_file,
            "cell_name": self.cell_name,
            "settings": self.settings.flat(),
            "recipe": self.recipe,
            "history": [],
            "failure": None,
        }


def policy_key(slug: str) -> str:
    return f"policy/{slug}"


def check_same_recipe(results: Results, run: Run, earlier: dict[str, Any], remedy: str) -> None:
    """`earlier` is the recipe of the policy that stands in this run's place."""
    old, new = (PUBLISHED_SETTINGS[run.settings.tier] | {"training_version": 1} | r for r in (earlier, run.recipe))
    for name in (*run.recipe, *earlier):
        was, now = plain(old.get(name)), plain(new.get(name))
        if was != now:
            shown = results.shown(run.policy_file)
            raise UserError(f"{shown}: was made with another {name} ({was}, now {now}); {remedy}")


def finished(results: Results, run: Run, remedy: str) -> Record | None:
    """The run's record if it needs no training. Refuses if its files would replace another policy, or not ours."""
    record = results.record(run.key)
    if record and record.inputs:
        check_same_recipe(results, run, record.about["recipe"], remedy)
        # Either file has the weights, and the checkpoint is needed only to train on.
        kept = run.checkpoint_file if results.is_vacant(run.policy_file) else run.policy_file
        if record.about["failure"] or results.intact(record, [kept]):
            return record
    results.check_ours([run.checkpoint_file, run.policy_file], run.key)
    return None
