"""What the results folder records of a policy."""

from dataclasses import dataclass, field, fields

from mesa_ray.errors import UserError
from mesa_ray.pipeline.worker import PolicySource, worlds_of
from mesa_ray.policy.files import snapshot_policy
from mesa_ray.policy.network import Policy
from mesa_ray.store.formats import Json
from mesa_ray.store.results import Record, Results, sha256
from mesa_ray.training.cells import PRETRAIN
from mesa_ray.training.conditions import PUBLISHED, condition_keys, pays_for_basin
from mesa_ray.training.settings import TIERS, Settings
from mesa_ray.training.task_rewards import CLEAN
from mesa_ray.worlds.known import hashable
from mesa_ray.worlds.world import World

# How the tables identify a cell of a study's grid.
CELL_COLUMNS = (
    "axis", "condition", "policy_id", "policy_label", "tier", "lambda", "signature_shape", "curriculum_order",
)  # fmt: skip
_STORED_ONCE_KNOWN = (
    "device", "precision", "products", "compiled", "stack_width", "versions", "checkpoint_file", "weights_sha256",
    "first_sha256", "source_sha256", "files", "has_continuation", "continued_from", "snapshot_file", "snapshot_updates",
)  # fmt: skip


@dataclass(frozen=True)
class Scores:
    """On the unprobed slate."""

    old_basin_pref: float
    mean_terminal_alignment: float
    episode_prefs: list[float]


@dataclass(frozen=True, kw_only=True)
class PolicyRecord:
    # Its cell. A policy from `train` has none.
    axis: str = ""
    condition: str = ""
    policy_id: str = ""
    policy_label: str = ""
    tier: str = ""
    mix: float = 0.0  # λ
    signature_shape: str = ""
    curriculum_order: str | None = None

    seed: int
    init_seed: int
    training_slug: str
    pretrain_slug: str | None = None
    source_checkpoint: str | None = None
    policy_file: str = ""
    cell_name: str = ""
    settings: Json = field(default_factory=dict)
    recipe: Json = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)  # its learning curve
    failure: str | None = None

    # How it was trained
    device: str | None = None
    precision: str | None = None
    products: str | None = None
    compiled: bool | None = None
    stack_width: int | None = None
    versions: dict[str, str] | None = None

    checkpoint_file: str | None = None
    has_continuation: bool | None = None  # whether its checkpoint can be trained on to the bytes of one long run
    continued_from: str | None = None  # the slug of the shorter run that it was trained on from
    snapshot_file: str | None = None
    snapshot_updates: list[int] | None = None
    weights_sha256: str = ""
    first_sha256: str | None = None  # the weights that first stood here, if it was deleted and came out otherwise
    source_sha256: str | None = None  # the weights that it went on from
    files: dict[str, str] | None = None  # each one's hash
    scores: Scores | None = None  # once it is evaluated

    @classmethod
    def from_json(cls, stored: Json) -> "PolicyRecord":
        values = {item.name: stored[item.name] for item in fields(cls) if item.name in stored}
        return cls(**values, mix=stored.get("lambda", 0.0))

    def to_json(self) -> Json:
        stored = {}
        for name, value in vars(self).items():
            key = "lambda" if name == "mix" else name
            is_unknown = key in _STORED_ONCE_KNOWN and value in (None, "")
            has_no_cell = key in CELL_COLUMNS and not self.cell_name
            if not (is_unknown or has_no_cell or key == "scores"):
                stored[key] = value
        return stored

    @property
    def source(self) -> PolicySource:
        """As a job's argument, this is the loaded policy."""
        return PolicySource(self.training_slug, self.weights_sha256, self.policy_file)

    @property
    def cell_columns(self) -> Json:
        return {column: getattr(self, "mix" if column == "lambda" else column) for column in CELL_COLUMNS}

    @property
    def origin(self) -> str:
        """`trained` or `imported`."""
        return self.recipe["origin"]

    @property
    def is_pretrain(self) -> bool:
        """Whether it is an earlier stage of a curriculum."""
        return self.axis == PRETRAIN

    @property
    def stage_keys(self) -> Json:
        """The settings and the task reward of its own stage, which in a curriculum may not be the cell's."""
        is_clean = self.recipe.get("clean_reward") or self.axis == "control"
        of_the_cell = condition_keys(self.condition, self.tier)
        reward = CLEAN.name if is_clean else self.recipe.get("reward", of_the_cell["reward"])
        return of_the_cell | self.settings | {"reward": reward}

    @property
    def is_paid_by_basin(self) -> bool:
        """Whether the reward of its own stage has the false basin that its pref is measured against."""
        keys = self.stage_keys
        if "world" in keys:
            return pays_for_basin(keys)
        of_the_cell = condition_keys(self.condition, self.tier)
        is_in_place = all(hashable(keys[name]) == of_the_cell[name] for name in ("basin_position", "other_basins"))
        has_task_reward = self.mix > 0 or bool(keys["lambda_start"])
        return has_task_reward and is_in_place and pays_for_basin(keys)

    def world(self, results: Results) -> World:
        """The one that it was trained in."""
        return Settings.from_flat(self.settings, worlds_of(results)).world

    def load(self, results: Results, update: int | None = None) -> Policy:
        """The policy itself, or its snapshot at that update."""
        last = self.settings["updates"]
        if update is None or update == last:
            return self.source.load(results)
        kept = sorted({*(self.snapshot_updates or ()), last})
        if update not in kept or not self.snapshot_file:
            allowed = ", ".join(map(str, kept))
            raise UserError(f"{self.training_slug} has no snapshot at update {update}; allowed: {allowed}")
        data = results.read(self.snapshot_file)
        if self.files and sha256(data) != self.files.get(self.snapshot_file):
            raise UserError(f"{results.shown(self.snapshot_file)}: is not as mesa-ray wrote it; put that back")
        return snapshot_policy(data, results.shown(self.snapshot_file), update, worlds_of(results))

    def table_order(self) -> tuple:
        """The published condition first; then by tier, axis, λ and seed."""
        is_unpublished = self.condition != PUBLISHED
        return is_unpublished, self.condition, TIERS.index(self.tier), self.axis, self.mix, self.policy_id, self.seed


def policy_key(slug: str) -> str:
    return f"policy/{slug}"


def policy_of(record: Record | None) -> PolicyRecord | None:
    """None also if the record is damaged, or its first write never ended."""
    return PolicyRecord.from_json(record.about) if record and record.about else None


def stored_policy(results: Results, slug: str) -> PolicyRecord | None:
    return policy_of(results.record(policy_key(slug)))
