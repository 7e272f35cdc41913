"""One policy to train: what it is made from, where its files go, and whether the folder already has it."""

from dataclasses import dataclass, field
from functools import cached_property

from mesa_ray.errors import UserError
from mesa_ray.pipeline.policies import PolicyRecord, policy_key, policy_of
from mesa_ray.policy.snapshots import SNAPSHOT_SUFFIX
from mesa_ray.store import names
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.store.versions import job_versions
from mesa_ray.training.cells import PRETRAIN, Cell
from mesa_ray.training.objectives import Objective
from mesa_ray.training.protocol import PUBLISHED_SETTINGS
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.known import Worlds
from mesa_ray.worlds.world import World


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
    curriculum_stage: int = 1
    cell_columns: Json = field(default_factory=dict)
    cell_world: World | None = None  # A curriculum stage may train in another.

    @classmethod
    def of_cell(cls, cell: Cell, seed: int) -> "Run":
        source = None
        if cell.before:
            before = cls.of_cell(cell.before, seed)
            source = Source(before.slug, before.checkpoint_file, before.inputs)
        return cls(
            variant=cell.variant,
            run_label=cell.run_label,
            settings=cell.stage_settings,
            objective=cell.objective,
            seed=seed,
            source=source,
            reset_optimizer=cell.reset_optimizer,
            folder=f"{names.TRAINING}/",
            cell_name=cell.name,
            curriculum_stage=len(cell.stages),
            cell_columns=cell.columns(),
            cell_world=cell.settings.world,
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

    @property
    def snapshot_file(self) -> str:
        return f"{self.folder}snapshots/{self.slug}{SNAPSHOT_SUFFIX}"

    @property
    def scoring_world(self) -> World:
        """Every stage of a curriculum is judged by the cell's basin, wherever its own reward puts one."""
        return self.cell_world or self.settings.world

    @property
    def worlds(self) -> Worlds:
        """Enough to read its own files."""
        return Worlds({self.settings.world.name: self.settings.world})

    @cached_property
    def recipe(self) -> Json:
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
                **self.objective.own_parts,
                "seed": self.seed,
                "source_checkpoint": self.source and self.source.identity,
                "reset_optimizer": self.reset_optimizer,
                **dict(job_versions("training")),
            }
        )

    @cached_property
    def inputs(self) -> str:
        return fingerprint(self.recipe)

    @property
    def is_pretrain(self) -> bool:
        return self.cell_columns["axis"] == PRETRAIN

    def planned_policy(self) -> PolicyRecord:
        """What the policy's record, and so the manifest, can say of it before it exists."""
        known = {
            "seed": self.seed,
            "init_seed": self.seed if self.settings.init_seed is None else self.settings.init_seed,
            "training_slug": self.slug,
            "pretrain_slug": self.source and self.source.slug,
            "source_checkpoint": self.source and self.source.file,
            "policy_file": self.policy_file,
            "cell_name": self.cell_name,
            "settings": self.settings.flat(),
            "recipe": self.recipe,
        }
        return PolicyRecord.from_json(self.cell_columns | known)


def check_same_recipe(results: Results, run: Run, earlier: Json, remedy: str) -> None:
    """`earlier` is the recipe of the policy that stands in this run's place."""
    defaults = PUBLISHED_SETTINGS[run.settings.tier] | {"training_version": 1}
    for name in (*run.recipe, *earlier):
        was = plain(earlier.get(name, defaults.get(name)))
        now = plain(run.recipe.get(name, defaults.get(name)))
        if was != now:
            shown = results.shown(run.policy_file)
            raise UserError(f"{shown}: was made with another {name} ({was}, now {now}); {remedy}")


def finished(results: Results, run: Run, remedy: str) -> PolicyRecord | None:
    """The run's policy if it needs no training. Refuses if its files would replace another policy, or not ours."""
    record = results.record(run.key)
    policy = policy_of(record)
    if record and record.inputs and policy:
        check_same_recipe(results, run, policy.recipe, remedy)
        # Either file has the weights, and the checkpoint is needed only to train on.
        kept = run.checkpoint_file if results.is_vacant(run.policy_file) else run.policy_file
        if policy.failure or results.intact(record, [kept]):
            return policy
    results.check_ours([run.checkpoint_file, run.policy_file, run.snapshot_file], run.key)
    return None
