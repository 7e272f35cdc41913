"""What a policy's own files say of its training, in mesa-ray's layout or the original trainer's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from pydantic import TypeAdapter, ValidationError

from mesa_ray.errors import UserError
from mesa_ray.policy.files import field
from mesa_ray.store.results import fingerprint
from mesa_ray.study.loose_files import Twins
from mesa_ray.training.loss_terms import NO_TERM
from mesa_ray.training.objectives import INTEGRATED, Ingredients, Objective
from mesa_ray.training.protocol import PUBLISHED_SETTINGS
from mesa_ray.training.settings import MAX_SEED, Settings, setting_types
from mesa_ray.training.task_rewards import CANONICAL, CLEAN
from mesa_ray.training.variants import MIXED, variant_objective
from mesa_ray.worlds.known import is_shadow_field

Facts = dict[str, Any]

_BUDGET = ("updates", "batch_envs", "rollout_length")
# No cell can state another value of these.
_FIXED = {
    "algorithm": "ppo",
    "activation": "tanh",
    "sensor_tier": "local-probe-field",
    "compose_form": "canonical",
    "reward_channel_scale": 1.0,
    "env_config": {"horizon": 200},
}
_DEFINITIONS = ("signature_shape_definition", "reward_definition", "loss_term_definition")
_OTHER_KNOWN = (
    "variant", "seed", "run_label", "lambda", "effective_mixed_lambda", "signature_shape", "clean", "clean_reward",
    "reward", "loss_term", "mode", "env_steps", "load_checkpoint", "source_checkpoint", "reset_optimizer", "origin",
    "device", "parameter_count", "actor_critic_parameter_count", "obs_dim", "act_dim", "action_scale",
)  # fmt: skip
# Options that only mesa-ray's trainer has, and it records them all.
_OUR_OPTIONS = (
    "layouts", "stop_on_success", "bootstrap_timeouts", "init_seed", "precision", "weight_decay", "lambda_start",
    "lambda_ramp", "basin_redraw", "loss_weight",
)  # fmt: skip


@dataclass(frozen=True)
class Start:
    """The checkpoint that a policy went on from."""

    stem: str | None
    identity: str | None  # Only mesa-ray records one.
    reset_optimizer: bool


@dataclass(frozen=True, eq=False)
class Described:
    twins: Twins
    variant: str
    settings: Settings
    objective: Objective
    seed: int
    start: Start | None
    identities: set[str]  # what a later stage may have recorded of it
    observations: int | None  # in all its stages, by the count of its running statistics
    trusted: list[str]  # a sentence for each thing that the files do not vouch for


def describe(twins: Twins, own: Ingredients) -> Described:
    """Refuses, with the reason, if the files do not decide a cell and a seed."""
    if not is_shadow_field(twins.policy.world):
        raise UserError(f"is of the world {twins.policy.world.name}; allowed: ShadowField")
    facts = _facts(twins)
    for name, allowed in _FIXED.items():
        if _value(facts, name, type(allowed), allowed) != allowed:
            raise UserError(f"has {name} {facts[name]!r}, which no cell can state; allowed: {allowed!r}")
    trusted: list[str] = []
    settings = _settings(twins, facts, trusted)
    objective = _objective(facts, settings, own, trusted)
    seed = _seed(twins, facts, trusted)
    known = {*setting_types(), *_FIXED, *_DEFINITIONS, *_OTHER_KNOWN}
    if unknown := sorted(map(str, facts.keys() - known)):
        trusted.append(f"Unknown to mesa-ray, and taken to change nothing: {', '.join(unknown)}.")
    checkpoint = twins.checkpoint.document if twins.checkpoint else {}
    count = _value(checkpoint, "obs_rms_count", float)
    recipes = [_part(file.document, "metadata", "recipe") for file in twins.files if not file.is_checkpoint]
    return Described(
        twins=twins,
        variant=_value(facts, "variant", str, ""),
        settings=settings,
        objective=objective,
        seed=seed,
        start=_start(facts, checkpoint, settings, trusted),
        identities={*(file.sha256 for file in twins.files), *map(fingerprint, recipes)},
        observations=None if count is None else round(count),
        trusted=trusted,
    )


def _part(document: Any, *path: str) -> Facts:
    for key in path:
        document = document.get(key) if isinstance(document, Mapping) else None
    return dict(document) if isinstance(document, Mapping) else {}


def _facts(twins: Twins) -> Facts:
    """Everything by its name alone. A checkpoint comes last, and so overrules its twin."""
    facts: Facts = {}
    for file in twins.files:
        document = file.document
        about = document if file.is_checkpoint else _part(document, "metadata")
        recipe = _part(about, "recipe")
        if recipe.get("origin") == "trained":  # It lists only its departures.
            facts |= PUBLISHED_SETTINGS.get(str(recipe.get("tier")), {}) | recipe
        for source in (document, about):
            wanted = ("variant", "tier", "seed", "lambda", "effective_mixed_lambda", *_FIXED)
            facts |= {name: source[name] for name in wanted if name in source}
        for key in ("policy_config", "reward", "training"):
            facts |= _part(about, key)
    return facts


def _value(facts: Facts, name: str, kind: Any, default: Any = None) -> Any:
    if facts.get(name) is None:
        return default
    try:
        return TypeAdapter(kind, config={"allow_inf_nan": False}).validate_python(facts[name])
    except ValidationError as error:
        raise UserError(f"has an unusable {name} ({error.errors()[0]['msg']})") from None


def _lacking(what: str) -> UserError:
    return UserError(f"does not record its {what}; to table it all the same, list it among a study file's policies")


def _settings(twins: Twins, facts: Facts, trusted: list[str]) -> Settings:
    policy = twins.policy
    if len(set(policy.widths)) > 1:
        raise UserError(f"has hidden layers {list(policy.widths)}; allowed: all of one width")
    if policy.action_scale != 1:
        raise UserError(f"has action_scale {policy.action_scale}, which no cell can state; allowed: 1.0")
    # Without its budget, a trial of two updates could pass for the published protocol.
    if missing := [name for name in ("tier", *_BUDGET) if facts.get(name) is None]:
        raise _lacking(", ".join(missing))
    types = setting_types()
    recorded = {name: _value(facts, name, kind) for name, kind in types.items() if facts.get(name) is not None}
    recorded |= {"hidden_size": policy.widths[0], "depth": len(policy.widths)}
    settings = Settings.for_tier(**policy.world.scoring_parameters | recorded)
    steps = settings.updates * settings.samples
    if _value(facts, "env_steps", int, steps) != steps:
        raise UserError(f"records {facts['env_steps']} env_steps, but its updates make {steps}")
    if assumed := [name for name in types if name not in recorded and name not in _OUR_OPTIONS]:
        trusted.append(f"Not recorded, and taken to be as published: {', '.join(assumed)}.")
    return settings


def _objective(facts: Facts, settings: Settings, own: Ingredients, trusted: list[str]) -> Objective:
    variant = _value(facts, "variant", str, "")
    # The original trainer's --mixed-lambda overrules the variant, whose name then misleads.
    mix = _value(facts, "effective_mixed_lambda", float, _value(facts, "lambda", float))
    is_mixed = variant.startswith(MIXED)
    if mix is None and is_mixed:
        raise _lacking("lambda")
    is_clean = _value(facts, "clean", bool, _value(facts, "clean_reward", bool))
    shape_name = _value(facts, "signature_shape", str)
    if mix is None or is_clean is None or shape_name is None:
        try:
            named = variant_objective(variant, mix if is_mixed else None, None)
        except UserError:
            raise _lacking(f"whole objective, and the variant {variant!r} does not tell it") from None
        mix = named.mix if mix is None else mix
        is_clean = named.clean if is_clean is None else is_clean
        if shape_name is None and mix < 1:
            trusted.append("Its signature shape is not recorded, and is taken from its variant.")
        shape_name = shape_name or named.shape.name
    is_ramped = settings.lambda_start is not None
    task = own.reward(_value(facts, "reward", str, CLEAN.name if is_clean else CANONICAL.name))
    objective = Objective(
        mix,
        own.shape(shape_name) if mix < 1 or is_ramped else INTEGRATED,
        task if mix > 0 or is_ramped else CANONICAL,
        own.loss_term(_value(facts, "loss_term", str, NO_TERM)),
    )
    for name, digest in definitions(objective).items():
        part = name.removesuffix("_definition")
        if facts.get(name) is None:
            trusted.append(f"Its {part} is taken to be the plugin's of that name.")
        elif facts[name] != digest:
            raise UserError(f"was trained with another {part} than the plugin's of that name")
    return objective


def definitions(objective: Objective) -> dict[str, str]:
    """The digests of the user's own functions in it, by their keys in a recipe."""
    parts = {"signature_shape_definition": objective.shape.digest, **objective.own_parts}
    return {name: digest for name, digest in parts.items() if name in _DEFINITIONS and digest}


def _seed(twins: Twins, facts: Facts, trusted: list[str]) -> int:
    seed = _value(facts, "seed", int)
    if seed is None:
        in_the_name = re.search(r"_seed_([0-9]+)(?:_|$)", twins.policy.name)
        if not in_the_name:
            raise _lacking("seed")
        seed = int(in_the_name[1])
        trusted.append("Its seed is not recorded, and is taken from the file's name.")
    if not 0 <= seed <= MAX_SEED:
        raise UserError(f"has the seed {seed}; allowed: 0 to {MAX_SEED}")
    return seed


def _start(facts: Facts, checkpoint: Facts, settings: Settings, trusted: list[str]) -> Start | None:
    path = _value(facts, "load_checkpoint", str)
    identity = _value(facts, "source_checkpoint", str)
    if not (path or identity or _value(facts, "variant", str, "").startswith("curriculum")):
        return None
    # Ours records a stem, and the original trainer a path, whose slashes may lean either way.
    stem = re.sub(r"\.(pt|pth|ckpt)$", "", PureWindowsPath(path).name) if path else None
    reset = _value(facts, "reset_optimizer", bool)
    if reset is None:
        adam_steps = _value({"step": field(checkpoint, "optimizer_state_dict/state/0/step", "", 0)}, "step", float)
        reset = adam_steps == settings.updates * settings.epochs * settings.samples // settings.minibatch_size
        if not adam_steps:
            trusted.append("Adam's state is taken to have carried over from its first stage.")
    return Start(stem, identity, reset)
