"""What a study file may say. docs/study-files.md explains each key."""

from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model, model_validator

from mesa_ray.interpret.pair import FRESH_EPISODES, MAX_FRESH_EPISODES, MIN_EPISODES
from mesa_ray.pipeline.keys import OBJECTIVE_KEYS, key_name
from mesa_ray.pipeline.searches import USUAL_BUDGET
from mesa_ray.pipeline.stack import CHECKPOINT_SECONDS
from mesa_ray.pipeline.timeline import MAX_SNAPSHOTS, SNAPSHOTS
from mesa_ray.stats.search import LEAST_POLICIES
from mesa_ray.study.registry import Registry
from mesa_ray.training.settings import MAX_SEED, MAX_UPDATES, setting_types
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import parameters

MAX_POLICIES = 20_000

_model: Any = create_model  # Its keys come from tables, which a type checker cannot follow.


def _plain_value(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"is {str(value).lower()}; allowed: a number")
    return value


def _depth(value: Any) -> int:
    """How many lists stand in one another. An empty one may be as deep as any."""
    if not isinstance(value, list):
        return 0
    return 1 + max(map(_depth, value[:2]), default=0)


def _tuple_depth(kind: Any) -> int:
    return 1 + _tuple_depth(get_args(kind)[0]) if get_origin(kind) is tuple else 0


def _one_or_more(kind: Any) -> Any:
    def as_list(value: Any) -> Any:
        """A point is one value, though it is written as a list."""
        is_one = _depth(value) <= _tuple_depth(kind) and not (value and isinstance(value, list) and value[0] == [])
        return [value] if is_one else value

    checks: list[Any] = [BeforeValidator(_plain_value)]
    if kind == int | str:
        checks.insert(0, Field(union_mode="left_to_right"))  # "10" and 10.0 are numbers too.
    if kind in (int, float, int | None, float | None, int | str):
        checks.append(BeforeValidator(_no_boolean))
    return Annotated[
        list[Annotated[kind, *checks]], BeforeValidator(as_list), Field(min_length=1, max_length=MAX_POLICIES)
    ]


Whole = Annotated[int, BeforeValidator(_no_boolean)]
Seed = Annotated[Whole, Field(ge=0, le=MAX_SEED)]
Number = Annotated[float, BeforeValidator(_no_boolean)]
Word = BeforeValidator(_plain_value)


def _empty() -> Any:
    return Field(default_factory=dict, validate_default=True)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        allowed = list(cls.model_fields)
        renamed = {}
        for key, value in data.items():
            name = key_name(key)
            if name not in allowed:
                hint = "".join(f" (did you mean {close}?)" for close in get_close_matches(name, allowed, 1))
                raise ValueError(f"has the unknown key {key!r}{hint}; allowed: {', '.join(allowed)}")
            if name in renamed:
                raise ValueError(f"has the key {name} twice; allowed: once")
            renamed[name] = value
        return renamed


# Sections whose keys depend on the world. In a Grid every key takes a value or a list, and the grid is their product.


class ExistingPolicy[Grid](Section):
    file: str
    cell: Grid
    seed: Seed
    pretrain: str | None = None


class ComparisonEntry[Grid](Section):
    name: str | None = Field(None, max_length=200)
    a: Grid
    b: Grid


class NamedPair[CellAndSeed](Section):
    protected: str | CellAndSeed
    collapsed: str | CellAndSeed


class NamedPairs[CellAndSeed](Section):
    cliff: NamedPair[CellAndSeed]
    j1: NamedPair[CellAndSeed] | None = None
    j2: NamedPair[CellAndSeed] | None = None


def _none_or_enough(count: int) -> int:
    if count and not MIN_EPISODES <= count <= MAX_FRESH_EPISODES:
        raise ValueError(f"is {count}; allowed: {MIN_EPISODES} to {MAX_FRESH_EPISODES}, or 0 for none")
    return count


class Phase6[CellAndSeed](Section):
    pairs: Annotated[Literal["bundled", "own", "none"], Word] | NamedPairs[CellAndSeed] = "bundled"
    replicate: bool = True
    controls: Annotated[Literal["basic", "main", "all"], Word] = "main"
    episodes: Whole = Field(default=8, ge=1, le=len(SLATE))
    min_gap: Number = Field(default=1.0, ge=0)
    layer: str | None = None
    fresh_episodes: Annotated[Whole, AfterValidator(_none_or_enough)] = FRESH_EPISODES


class SearchEntry[Grid](Section):
    over: Annotated[str, BeforeValidator(key_name)]
    precision: Number = Field(gt=0)
    range: tuple[Number, Number] | None = None
    scale: Annotated[Literal["linear", "log"], Word] = "linear"
    budget: Whole = Field(default=USUAL_BUDGET, ge=LEAST_POLICIES, le=MAX_POLICIES)
    at: Grid = _empty()


class _FixedKeys[Grid, CellAndSeed, StageEntry](Section):
    name: str | None = Field(None, max_length=100)
    seeds: Annotated[Whole, Field(ge=1, le=MAX_POLICIES)] | Annotated[list[Seed], Field(min_length=1)] = 10
    defaults: Grid = _empty()
    grids: list[Grid] = Field([], max_length=1000)
    curricula: dict[str, Annotated[list[StageEntry], Field(min_length=2, max_length=16)]] = Field({})
    policies: list[ExistingPolicy[Grid]] = Field([], max_length=MAX_POLICIES)
    compare: list[ComparisonEntry[Grid]] = Field([], max_length=100)
    search: SearchEntry[Grid] | None = None
    snapshots: Whole = Field(default=SNAPSHOTS, ge=0, le=MAX_SNAPSHOTS)
    phase6: Phase6[CellAndSeed] = _empty()
    world: str = DEFAULT_WORLD.name
    checkpoint_seconds: Number = Field(default=CHECKPOINT_SECONDS, ge=0)
    compile: Annotated[Literal["auto"], Word] | bool = "auto"


# A key for each optional stage of the built-in experiments, which runs that stage.
OPTIONAL_STAGES = Registry().optional_stages
_STAGE_FIELDS: dict[str, tuple] = dict.fromkeys(OPTIONAL_STAGES, (bool, False))
_StageKeys: Any = _model("StageKeys", __base__=Section, **_STAGE_FIELDS)


class StudyFile[Grid, CellAndSeed, StageEntry](_StageKeys, _FixedKeys[Grid, CellAndSeed, StageEntry]):
    """The top level of a study file."""


@cache
def study_file_model(world: Any) -> type[StudyFile]:
    """The world's parameters are grid keys."""
    kinds = OBJECTIVE_KEYS | {"curriculum": str, "reset_optimizer": bool} | setting_types(world)
    fields = {name: (_one_or_more(kind), None) for name, kind in kinds.items()}
    grid = _model("Grid", __base__=Section, **fields)
    update = (Annotated[Whole, Field(ge=1)] | None, None)
    cell_and_seed = _model("CellAndSeed", __base__=grid, seed=(Seed, ...), update=update)
    stage_keys = (*OBJECTIVE_KEYS, *parameters(world), "signature_threshold", "basin_redraw", "loss_weight")
    stage = _model(
        "StageEntry",
        __base__=Section,
        updates=(Annotated[Whole, Field(ge=1, le=MAX_UPDATES)], ...),
        **{name: fields[name] for name in stage_keys},
    )
    generic: Any = StudyFile
    return generic[grid, cell_and_seed, stage]
