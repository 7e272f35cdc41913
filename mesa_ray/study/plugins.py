"""Loading a user's file of experiments, edits, rewards and loss terms. docs/plugins.md says what it may hold."""

import copy
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from mesa_ray import arguments
from mesa_ray.errors import UserError
from mesa_ray.evaluation.edits import LayerEdit, as_edits
from mesa_ray.experiments.edit_effects import EditEffects
from mesa_ray.pipeline.experiment import PATCH, SEARCH, Experiment, PairExperiment, PolicyExperiment
from mesa_ray.pipeline.plugin_faults import MODULE_PREFIX, plugin_faults_explained
from mesa_ray.pipeline.policies import CELL_COLUMNS
from mesa_ray.report.sections import Plot
from mesa_ray.store import names
from mesa_ray.store.inputs import read_input, user_path
from mesa_ray.store.outputs import Output
from mesa_ray.store.results import fingerprint, sha256
from mesa_ray.training.conditions import condition_keys
from mesa_ray.training.loss_terms import custom_loss_term
from mesa_ray.training.objectives import Ingredients, Shape, custom_shape
from mesa_ray.training.task_rewards import custom_reward
from mesa_ray.worlds.checking import check_world
from mesa_ray.worlds.known import BUILT_IN_WORLDS
from mesa_ray.worlds.world import World, parameters

MAX_PLUGIN_BYTES = 2**22
_KEYS_OF_EVERY_WORLD = {
    *condition_keys("world=any", "Small"), *CELL_COLUMNS, "curriculum", "seed", "update", "value", "x", "y",
}  # fmt: skip
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class Plugin:
    path: str  # as the user gave it
    experiments: tuple[Experiment, ...]
    edits: Mapping[str, tuple[LayerEdit, ...]]
    shapes: Mapping[str, Shape]
    rewards: Mapping[str, Callable[..., Any]]
    loss_terms: Mapping[str, Callable[..., Any]]
    worlds: Mapping[str, World]

    def ingredients(self, world: World) -> Ingredients:
        """Checks its rewards and loss terms, which only a world can try out."""
        with _named(self.path):
            return Ingredients(
                self.shapes,
                rewards={name: custom_reward(name, given, world) for name, given in self.rewards.items()},
                loss_terms={name: custom_loss_term(name, given, world) for name, given in self.loss_terms.items()},
            )

    @property
    def file_name(self) -> str:
        return user_path(self.path).name


@contextmanager
def _importing_beside(folder: Path, sources: list[bytes]) -> Iterator[None]:
    """Lets a plugin import the files beside it, and adds their text to `sources`.

    Their modules are forgotten afterwards. So they are read anew next time, and go to the workers by value.
    """
    known_before = set(sys.modules)
    wrote_no_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # Python would take it for current after an edit within the same second.
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.path_importer_cache.pop(str(folder), None)
        sys.dont_write_bytecode = wrote_no_bytecode
        for name in sorted(set(sys.modules) - known_before):
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            top = name.partition(".")[0]
            if top != "mesa_ray" and (file == folder / f"{top}.py" or file.is_relative_to(folder / top)):
                sources.append(file.read_bytes())
                del sys.modules[name]


def _run_file(path: str) -> tuple[dict[str, Any], str]:
    """The names that the file defines, and a hash of its code and of what it imports from beside it."""
    if user_path(path).suffix.lower() != ".py":
        raise UserError(f"{path}: is no plugin; allowed: a Python file, ending in .py")
    sources = [read_input(path, MAX_PLUGIN_BYTES)]
    try:
        code = compile(sources[0], path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise UserError(
            f"{path}: line {getattr(error, 'lineno', None) or 1}: not valid Python: {error.args[0]}"
        ) from None
    module = ModuleType(MODULE_PREFIX + sha256(sources[0])[:12])
    module.__file__ = str(user_path(path).resolve())
    sys.modules[module.__name__] = module  # A dataclass looks for its module while it is made.
    try:
        with _importing_beside(Path(module.__file__).parent, sources), plugin_faults_explained():
            exec(code, vars(module))
    finally:
        del sys.modules[module.__name__]
    return vars(module), fingerprint([sha256(source) for source in sources])


def _by_name(defined: Mapping[str, Any], key: str, what: str) -> Mapping[str, Any]:
    given = defined.get(key, {})
    if not isinstance(given, Mapping) or not all(isinstance(name, str) and name for name in given):
        raise arguments.refusal(key, given, f"a dictionary of {what} by name")
    return given


def _check_all_are(experiment: Experiment, attribute: str, kind: type) -> None:
    values = getattr(experiment, attribute, ())
    if not isinstance(values, list | tuple) or not all(isinstance(value, kind) for value in values):
        raise arguments.refusal(f"{experiment.name}'s {attribute}", values, f"a list of api.{kind.__name__}")


def _experiment(given: Any) -> Experiment:
    kinds = (PolicyExperiment, PairExperiment)
    if isinstance(given, type) and issubclass(given, kinds):
        given = given()
    if not isinstance(given, kinds):
        raise arguments.refusal("an entry of EXPERIMENTS", given, "an api.PolicyExperiment or an api.PairExperiment")
    name = getattr(given, "name", None)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise arguments.refusal(f"{type(given).__name__}.name", name, "letters, digits, - and _")
    if isinstance(given, PairExperiment):
        has_a_stage = given.stage == PATCH
    else:
        has_a_stage = re.fullmatch(r"[a-z]+", given.stage) is not None and given.stage not in (
            "train",
            SEARCH,
            PATCH,
            "report",
        )
    if not has_a_stage:
        raise arguments.refusal(f"{name}'s stage", given.stage, "the default, or for one on policies a word of its own")
    _check_all_are(given, "outputs", Output)
    _check_all_are(given, "pooled_outputs", Output)
    _check_all_are(given, "plots", Plot)
    return copy.copy(given)


@contextmanager
def _named(path: str) -> Iterator[None]:
    """A fault is one line that names the plugin."""
    with plugin_faults_explained():
        try:
            yield
        except UserError as error:
            raise UserError(f"{path}: {error}") from None


def _worlds(listed: Any) -> dict[str, World]:
    worlds: dict[str, World] = {}
    for given in arguments.items("WORLDS", listed, "a list of worlds"):
        world = given() if isinstance(given, type) else given
        check_world(world)
        if world.name in (*BUILT_IN_WORLDS, *worlds):
            raise UserError(f"the world {world.name} is there already; allowed: another name")
        for name in parameters(world).keys() & _KEYS_OF_EVERY_WORLD:
            raise UserError(f"{world.name} has the parameter {name}, which is a key of every study; allowed: another")
        worlds[world.name] = world
    return worlds


def load_plugin(path: str | os.PathLike[str]) -> Plugin:
    path = os.fspath(path)
    defined, digest = _run_file(path)
    with _named(path):
        listed = arguments.items("EXPERIMENTS", defined.get("EXPERIMENTS", []), "a list of experiments")
        experiments = [_experiment(given) for given in listed]
        edits = {name: as_edits(given) for name, given in _by_name(defined, "EDITS", "edits").items()}
        shapes = {name: custom_shape(name, given) for name, given in _by_name(defined, "SHAPES", "shapes").items()}
        rewards = _by_name(defined, "REWARDS", "task rewards")
        loss_terms = _by_name(defined, "LOSS_TERMS", "loss terms")
        worlds = _worlds(defined.get("WORLDS", []))
    if not any((experiments, edits, shapes, rewards, loss_terms, worlds)):
        allowed = "a file that defines EXPERIMENTS, EDITS, SHAPES, REWARDS, LOSS_TERMS or WORLDS"
        raise UserError(f"{path}: offers nothing; allowed: {allowed}")
    if edits:
        experiments.append(EditEffects(names.file_label(user_path(path).stem), edits))
    for experiment in experiments:
        experiment.plugin_digest = digest
    return Plugin(path, tuple(experiments), edits, shapes, rewards, loss_terms, worlds)
