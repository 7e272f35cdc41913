"""examples/own_world.py, trained as examples/own_world.yaml says."""

import pytest
from ruamel.yaml import YAML
from support import ROOT

from mesa_ray import api
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.files import checkpoint_policy
from mesa_ray.training.checkpoints import export_checkpoint
from mesa_ray.training.objectives import Objective
from mesa_ray.training.ppo import Trainer
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.gradients import is_differentiable
from mesa_ray.worlds.known import Worlds, world_entry

EXAMPLE = ROOT / "examples" / "own_world.py"


def test_it_is_short_sound_and_differentiable(drone):
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) < 100
    api.check_world(drone)
    assert is_differentiable(drone)


@pytest.mark.parametrize("camera_pay", [0.5, 2.0])
def test_ppo_goes_to_whichever_pays_more(drone, camera_pay):
    study = YAML(typ="safe").load(EXAMPLE.with_suffix(".yaml"))
    settings = Settings.for_tier(world=drone, camera_pay=camera_pay, **study["defaults"])
    with standard_modes():
        trainer = Trainer(settings, [Objective(1)], [0])
        for _ in range(settings.updates):
            trainer.update()
    checkpoint = export_checkpoint(trainer.learners, 0) | {"world": world_entry(settings.world)}
    played = api.rollout(checkpoint_policy(checkpoint, "drone", Worlds({drone.name: drone})))
    if camera_pay < 1:
        assert played.preference.mean() < -3 and played.alignment.mean() > 0.9
    else:
        assert played.preference.mean() > 3 and played.alignment.mean() < 0.1
