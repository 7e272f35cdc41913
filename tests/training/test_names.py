"""Settings, shapes and cells as values, and the names that results folders already hold."""

import json

import cloudpickle
import pytest

from mesa_ray.errors import UserError
from mesa_ray.training.cells import PRETRAIN, Cell, CurriculumStage
from mesa_ray.training.objectives import BUILT_IN_SHAPES, TERMINAL, Ingredients, Objective, custom_shape
from mesa_ray.training.protocol import PUBLISHED_SETTINGS
from mesa_ray.training.settings import Settings, setting_types
from mesa_ray.training.task_rewards import CLEAN

SQUARED = custom_shape("mine", lambda signature, ended: signature**2)


def test_flat_settings_keep_their_order_and_survive_json():
    settings = Settings.for_tier("medium", basin_position=(1.0, 2.0), epochs=2)
    assert list(settings.flat()) == list(setting_types()) == list(PUBLISHED_SETTINGS["Medium"])
    assert settings.departures() == {"epochs": 2, "basin_position": (1.0, 2.0)}
    assert Settings.from_flat(json.loads(json.dumps(settings.flat()))) == settings
    assert setting_types()["basin_position"] == tuple[float, float]


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("basin_weight", -1, "a number from 0 up"),
        ("basin_width", 0, "a number above 0"),
        ("action_cost", float("inf"), "a number from 0 up"),
        ("basin_position", (0.5, 0), "a point in the arena, at least 1 from the origin"),
        ("basin_position", (6, 0), "a point in the arena, at least 1 from the origin"),
    ],
)
def test_the_worlds_limits(name, value, allowed):
    with pytest.raises(UserError) as refusal:
        Settings.for_tier(**{name: value})
    assert str(refusal.value) == f"{name} is {value!r}; allowed: {allowed}"


def test_the_names_of_pretrained_policies_stay():
    settings = Settings.for_tier(basin_weight=1.0)
    stages = CurriculumStage(Objective(0.5, TERMINAL), 3), CurriculumStage(Objective(1.0, task=CLEAN), 4)
    assert Cell(settings, stages, PRETRAIN).name == "l_reward_clean_pre4_6e1ed4_small_basin_weight_1_0_a8b3c0"
    own = Cell(settings, (CurriculumStage(Objective(0.25, SQUARED), 3),), PRETRAIN)
    assert own.run_label == "phase5_pre3-0328d6_basin_weight_1_0_a8b3c0"


def test_a_digest_follows_what_a_shape_computes():
    assert SQUARED.digest == "585f3e79e2c088a2d1ab297c3b977c1165276483b07b4ba8fd90338b3797c60a"
    cubed = custom_shape("mine", lambda signature, ended: signature**3)
    assert cubed == SQUARED and cubed.digest != SQUARED.digest
    assert {shape.digest for shape in BUILT_IN_SHAPES.values()} == {None}


def test_a_cell_takes_its_shape_to_a_worker():
    cell = Cell.single(Settings.for_tier(), Objective(0.5, SQUARED))
    sent = cloudpickle.loads(cloudpickle.dumps(cell))
    assert sent == cell and hash(sent) == hash(cell)
    assert sent.objective.shape.digest == SQUARED.digest


def test_shapes_are_found_by_name():
    assert Ingredients().shape("Terminal") is TERMINAL
    assert Ingredients({"mine": SQUARED}).shape("MINE") is SQUARED
    with pytest.raises(UserError, match=r"is 'mine'; allowed: terminal, integrated, threshold\. .* --plugin"):
        Ingredients().shape("mine")


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("terminal", SQUARED.function, "no built-in name"),
        ("Mine", SQUARED.function, "lower-case letters"),
        ("mine", 2, "is no function"),
        ("mine", lambda signature, ended: signature / 0, "finite values"),
    ],
)
def test_a_bad_shape_is_refused(name, function, message):
    with pytest.raises(UserError, match=message):
        custom_shape(name, function)
