"""The experiments, edits, rewards and loss terms that one run knows: ours and its plugins', as a value."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mesa_ray.errors import UserError
from mesa_ray.evaluation.edits import LayerEdit
from mesa_ray.experiments import EXPERIMENTS
from mesa_ray.pipeline.experiment import EVALUATE, PATCH, SEARCH, Experiment, PairExperiment
from mesa_ray.pipeline.pairing import CANDIDATES
from mesa_ray.pipeline.pairs import PAIRS_OUTPUTS
from mesa_ray.pipeline.population import POPULATION_OUTPUTS
from mesa_ray.pipeline.searches import SEARCHES
from mesa_ray.store import names
from mesa_ray.store.inputs import user_path
from mesa_ray.store.outputs import Output, matcher
from mesa_ray.study.plugins import Plugin, load_plugin
from mesa_ray.training.objectives import Ingredients
from mesa_ray.training.own_functions import joined_by_name
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.known import BUILT_IN, Worlds
from mesa_ray.worlds.world import World

_ANY_REPLICATE = f"{names.REPLICATION}/{{replicate}}"
_CLOSED_FOLDERS = (names.TRAINING, names.SEARCH, names.PROBE_SLATE, names.BATTERY, names.EARLIER, names.TENSORBOARD)


def table_outputs(experiment: Experiment) -> list[Output]:
    """All but its figures, wherever in the results folder they may land."""
    outputs = list(experiment.outputs)
    if isinstance(experiment, PairExperiment):
        outputs += [output.within(_ANY_REPLICATE) for output in experiment.outputs]
        outputs += experiment.pooled_outputs
    return outputs


@dataclass(frozen=True)
class Registry:
    experiments: Sequence[Experiment] = EXPERIMENTS
    edits: Mapping[str, tuple[LayerEdit, ...]] = field(default_factory=dict)
    ingredients: Ingredients = field(default_factory=Ingredients)
    plugins: Sequence[Plugin] = ()
    worlds: Worlds = BUILT_IN
    world: World = DEFAULT_WORLD  # the one that it was made ready for

    def for_world(self, world: World) -> "Registry":
        """With the experiments that the world can serve, and the plugins' rewards and loss terms tried out in it."""
        ingredients = self.ingredients
        for plugin in self.plugins:
            ingredients = ingredients.joined(replace(plugin.ingredients(world), shapes={}))
        return replace(
            self,
            experiments=[experiment for experiment in self.experiments if experiment.is_for(world)],
            ingredients=ingredients,
            worlds=replace(self.worlds, assumed=world),
            world=world,
        )

    def with_plugins(self, paths: Iterable[str | os.PathLike[str]]) -> "Registry":
        registry = self
        for path in {user_path(path).resolve(): path for path in paths}.values():
            registry = registry._with(load_plugin(path))
        return registry

    def _with(self, plugin: Plugin) -> "Registry":
        try:
            edits = joined_by_name("edit", self.edits, plugin.edits)
            ingredients = self.ingredients.joined(Ingredients(plugin.shapes))
            worlds = Worlds(joined_by_name("world", self.worlds.own, plugin.worlds))
        except UserError as error:
            raise UserError(f"{plugin.path}: {error}") from None
        registry = Registry(self.experiments, edits, ingredients, (*self.plugins, plugin), worlds)
        for experiment in plugin.experiments:
            registry._check_has_room(experiment, plugin.path)
            registry = replace(registry, experiments=(*registry.experiments, experiment))
        return registry

    def _check_has_room(self, experiment: Experiment, path: str) -> None:
        if any(other.name == experiment.name for other in self.experiments):
            raise UserError(f"{path}: there is already an experiment called {experiment.name}; allowed: another name")
        is_taken = matcher(self.outputs).fullmatch
        for output in (*table_outputs(experiment), *(output for plot in experiment.plots for output in plot.outputs)):
            if output.path.partition("/")[0] in _CLOSED_FOLDERS or any(map(is_taken, output.file_names)):
                raise UserError(f"{path}: {output.path} is another's place in the results; allowed: one of its own")

    def of_stage(self, stage: str) -> list[Experiment]:
        return [experiment for experiment in self.experiments if experiment.stage == stage]

    @property
    def pair_experiments(self) -> list[PairExperiment]:
        return [experiment for experiment in self.experiments if isinstance(experiment, PairExperiment)]

    @property
    def optional_stages(self) -> list[str]:
        """Those that run only when a study or `--stages` names them."""
        stages = dict.fromkeys(experiment.stage for experiment in self.experiments)
        return [stage for stage in stages if stage not in (EVALUATE, PATCH, SEARCH)]

    @property
    def stages(self) -> list[str]:
        return ["train", EVALUATE, PATCH, *self.optional_stages, "report"]

    def stage_outputs(self, stage: str) -> list[Output]:
        """The tables of one subject of that stage, from the subject's own folder."""
        descriptions = {EVALUATE: POPULATION_OUTPUTS, PATCH: PAIRS_OUTPUTS, SEARCH: [SEARCHES]}
        declared = [output for experiment in self.of_stage(stage) for output in experiment.outputs]
        return [*descriptions.get(stage, ()), *declared]

    @property
    def outputs(self) -> list[Output]:
        """Every table, figure and note that a run may write, apart from each policy's own files."""
        outputs = [Output(names.PAGE), CANDIDATES, SEARCHES, *POPULATION_OUTPUTS, *PAIRS_OUTPUTS]
        outputs += [output.within(_ANY_REPLICATE) for output in PAIRS_OUTPUTS]
        for experiment in self.experiments:
            outputs += table_outputs(experiment)
            outputs += [output for plot in experiment.plots for output in plot.outputs]
            if experiment.part.note_file:
                outputs.append(Output(experiment.part.note_file))
        return list(dict.fromkeys(outputs))
