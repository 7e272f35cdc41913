"""From a study file's grids to cells."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from itertools import product
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.study.schema import MAX_POLICIES, OBJECTIVE_KEYS, StudyFile
from mesa_ray.training.cells import PRETRAIN, Cell, CurriculumStage
from mesa_ray.training.objectives import Objective, Shape, find_shape
from mesa_ray.training.settings import Settings
from mesa_ray.training.variants import CURRICULA

Axes = Mapping[str, list[Any]]
registered_shapes: dict[str, Shape] = {}


def axes(grid: Any) -> dict[str, list[Any]]:
    return grid.model_dump(exclude_unset=True, exclude={"seed"})


def size(grid: Axes) -> int:
    return math.prod(map(len, grid.values()))


def expand(grid: Axes, file: StudyFile) -> list[Cell]:
    if size(grid) > MAX_POLICIES:
        raise UserError(f"makes {size(grid):,} cells; allowed: at most {MAX_POLICIES:,} policies")
    for key, values in grid.items():
        if len(set(values)) < len(values):
            raise UserError(f"{key} lists {Counter(values).most_common(1)[0][0]} twice; allowed: each value once")
    return list(dict.fromkeys(_cell(dict(zip(grid, values)), file) for values in product(*grid.values())))


def one_cell(grid: Axes, file: StudyFile) -> Cell:
    if size(grid) > 1:
        raise UserError(f"has several values of {max(grid, key=lambda key: len(grid[key]))}; allowed here: one cell")
    return expand(grid, file)[0]


def _objective(point: Mapping[str, Any]) -> Objective:
    if not point:
        raise UserError(f"has no objective; allowed: any of {', '.join(OBJECTIVE_KEYS)}, or a curriculum")
    if "lambda" not in point and len(point) > 1:
        raise UserError("has signature_shape and reward, and so needs lambda to mix them; allowed: 0 to 1")
    mix = point.get("lambda", 1.0 if "reward" in point else 0.0) + 0.0
    return Objective(
        mix,
        find_shape(point.get("signature_shape", "integrated"), registered_shapes),
        mix > 0 and point.get("reward") == "clean",
    )


def _cell(point: dict[str, Any], file: StudyFile) -> Cell:
    objective = {key: point.pop(key) for key in OBJECTIVE_KEYS if key in point}
    curriculum, reset = point.pop("curriculum", None), point.pop("reset_optimizer", False)
    settings = Settings.for_tier(**point)
    if curriculum is None:
        if reset:
            raise UserError("reset_optimizer does not apply; allowed with: curriculum")
        return Cell.single(settings, _objective(objective))
    if objective:
        raise UserError(
            f"{next(iter(objective))} does not apply to a curriculum; allowed: in its stages, under curricula"
        )
    return Cell(settings, _stages(curriculum, settings, file), curriculum, reset)


def _stages(name: str, settings: Settings, file: StudyFile) -> tuple[CurriculumStage, ...]:
    if name in CURRICULA:
        if settings.updates < 2:
            raise UserError("updates is 1; allowed for a curriculum: 2 or more")
        first, second = CURRICULA[name]
        return CurriculumStage(first, settings.updates // 2), CurriculumStage(
            second, settings.updates - settings.updates // 2
        )
    if name not in file.curricula:
        raise UserError(f"curriculum is {name!r}; allowed: {', '.join([*CURRICULA, *file.curricula])}")
    stages = []
    for stage in file.curricula[name]:
        keys = stage.model_dump(exclude_unset=True, exclude={"updates"})
        if size(keys) > 1:
            raise UserError(f"curricula.{name} has a list in a stage; allowed: one value for each key")
        stages.append(CurriculumStage(_objective({key: values[0] for key, values in keys.items()}), stage.updates))
    return tuple(stages)


def check_curriculum_name(name: str) -> None:
    if name in (*CURRICULA, PRETRAIN) or not re.fullmatch(r"[a-z][a-z0-9_]{0,29}", name):
        raise UserError(
            f"has the name {name!r}; allowed: up to 30 lower-case letters, digits and _, and no built-in name"
        )
