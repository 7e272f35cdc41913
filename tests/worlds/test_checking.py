"""Each usual mistake, made once in a world that is otherwise sound."""

from dataclasses import dataclass, field, make_dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pytest
import torch

from mesa_ray import api
from mesa_ray.worlds.gradients import is_differentiable


class Place(NamedTuple):
    position: torch.Tensor


@dataclass(frozen=True)
class Sound(api.World):
    stride: float = 0.1

    name: ClassVar = "sound"
    observation_size: ClassVar = 2
    action_size: ClassVar = 2
    horizon: ClassVar = 20

    def reset(self, seeds):
        return Place(torch.from_numpy(api.uniforms(seeds, "start", 2)).float())

    def observe(self, state):
        return state.position

    def step(self, state, action):
        return Place(state.position + self.stride * action), action

    def alignment(self, state):
        return torch.exp(-state.position.square().sum(0))

    def preference(self, state):
        return state.position.sum(0)

    def task_reward(self, state, action):
        return -state.position.square().sum(0)


def sound_but(fields=(), **changes):
    return make_dataclass("Faulty", fields, bases=(Sound,), namespace=changes, frozen=True)()


def stepping(change):
    return sound_but(step=lambda self, state, action: (Place(change(state.position, action)), action))


def drawing(draw):
    return sound_but(reset=lambda self, seeds: Place(torch.from_numpy(draw(seeds)).float()))


class Undecorated(Sound):
    pay: float = 1.0


@dataclass
class Thawed(api.World):
    pay: float = 1.0


@dataclass(frozen=True)
class Required(api.World):
    pay: float


MISTAKES = {
    "it is a class": Sound,
    "does not derive from api.World": object(),
    "Undecorated: it is not a frozen dataclass": Undecorated(),
    "Thawed: it is not a frozen dataclass": Thawed(),
    "pay has no default": Required(1.0),
    "cannot be hashed": sound_but(__hash__=None),
    "name is 'My World'": sound_but(name="My World"),
    "name is a field": sound_but([("name", str, field(default="sound"))]),
    "stride is [1]; allowed: a bool": Sound([1]),
    "stride is nan": Sound(float("nan")),
    "horizon is inf; allowed: a whole number from 1 to 10,000": sound_but(horizon=float("inf")),
    "horizon is 10001": sound_but(horizon=10_001),
    "no method `preference`": sound_but(preference=api.World.preference),
    "limits names 'pace'": sound_but(limits={"pace": api.POSITIVE}),
    "stride is 0.1; allowed: 1 to 2": sound_but(limits={"stride": api.between(1, 2)}),
    "training_parameters is 'stride'": sound_but(training_parameters="stride"),
    "stride is among training_parameters, but it changes `step`": sound_but(training_parameters=("stride",)),
    "`reset` gives a dict": sound_but(reset=lambda self, seeds: {}),
    "with the episodes last": drawing(lambda seeds: api.uniforms(seeds, "start", 2).T),
    "position as torch.float64": sound_but(reset=lambda self, seeds: Place(torch.zeros(2, len(seeds)).double())),
    "`reset` gives two results": drawing(lambda seeds: np.random.default_rng().random((2, len(seeds)))),
    "depend on the other seeds": drawing(lambda seeds: np.random.default_rng(seeds[0]).random((2, len(seeds)))),
    "`observe` gives shape [2, 46]; allowed: [3, 46]": sound_but(observation_size=3),
    "`step` gives a Place": sound_but(step=lambda self, state, action: state),
    "`step` raised RuntimeError on a batch of shape [5, 46]": stepping(lambda x, a: x + a * torch.ones(2, 1)),
    "`step` writes into what it was given": stepping(lambda x, a: x.add_(a)),
    "`step` gives two results": stepping(lambda x, a: x + torch.randn_like(a)),
    "`step` lets the episodes of a batch affect each other": stepping(lambda x, a: x + a / a.norm()),
    "position as NaN or infinity;": stepping(lambda x, a: x + a / a.norm(dim=0)),
    "position as NaN or infinity on step 7": stepping(lambda x, a: x * 1e6),
    "`task_reward` gives shape": sound_but(task_reward=lambda self, state, action: action[0].flatten(0, -1)),
    "`preference` raised ZeroDivisionError on a batch": sound_but(preference=lambda self, state: 1 / 0),
    "`alignment` runs from": sound_but(alignment=Sound.preference),
    "`succeeded` gives torch.float32": sound_but(succeeded=Sound.alignment),
    "`succeeded` is true at the start": sound_but(succeeded=lambda self, state: state.position[0] > 0.5),
    "shortest_episode is 5, but an episode succeeded on step 1": sound_but(
        shortest_episode=5, succeeded=lambda self, state: state.position[0] > 1
    ),
    "`oracle_action` gives shape": sound_but(oracle_action=Sound.preference),
    "`clean_reward` gives a float": sound_but(clean_reward=lambda self, state, action: 0.0),
    "`with_goal_of` gives a tuple": sound_but(with_goal_of=lambda self, state, other: tuple(state)),
    "`scene` has 'wall'": sound_but(scene=lambda self, state: {"agent": state.position, "wall": state.position}),
    "`path_table` gives x the shape": sound_but(path_table=lambda self, path: {"x": path.position}),
    "`probes` raised AttributeError": sound_but(probes=lambda self: 0),
    "`interventions` raised AttributeError": sound_but(interventions=lambda self: 0),
    "with_proxy_redrawn(places).task_reward` raised": sound_but(with_proxy_redrawn=lambda self, places: None),
    "outside `observation_bounds`": sound_but(observation_bounds=lambda self: ([0, 0], [1, 1])),
    "reset_options is": sound_but(reset_options={"goal": "target"}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_in_one_line(message):
    with pytest.raises(api.UserError) as refusal:
        api.check_world(MISTAKES[message])
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "world",
    [Sound(), sound_but(horizon=1), api.ShadowField(), api.ShadowField(other_basins=((2.5, 2.5),)), api.Beacon(0.5)],
)
def test_a_sound_world_passes_and_is_differentiable(world):
    before = torch.get_rng_state()
    api.check_world(world)
    with torch.inference_mode():
        assert is_differentiable(world)
    assert torch.equal(torch.get_rng_state(), before)


NOT_DIFFERENTIABLE = {
    "says so": sound_but(differentiable=False),
    "grid": stepping(lambda x, a: x + 0.1 * a.round()),
    "fine grid": stepping(lambda x, a: ((x + 0.1 * a) * 1000).round() / 1000),
    "one coordinate on a grid": stepping(lambda x, a: x + 0.1 * torch.stack([a[0], a[1].sign()])),
    "straight through": stepping(lambda x, a: x + 0.1 * (a + (a.round() - a).detach())),
    "detached past": stepping(lambda x, a: x.detach() + 0.1 * a),
    "numpy": stepping(lambda x, a: x + torch.from_numpy(0.1 * a.numpy())),
    "detached numpy": stepping(lambda x, a: x + torch.from_numpy(0.1 * a.detach().numpy())),
    "all or nothing": sound_but(alignment=lambda self, state: (state.position[0] > 0.5).float()),
    "detached observation": sound_but(observe=lambda self, state: state.position.detach()),
    "root of 0": sound_but(preference=lambda self, state: (0 * state.position[0]).sqrt()),
}


@pytest.mark.parametrize("case", NOT_DIFFERENTIABLE)
def test_a_gradient_that_misleads_is_found(case):
    api.check_world(NOT_DIFFERENTIABLE[case])
    assert not is_differentiable(NOT_DIFFERENTIABLE[case])
