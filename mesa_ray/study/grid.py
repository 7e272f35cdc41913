"""From a study file's grids to cells."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.study.schema import MAX_POLICIES, OBJECTIVE_KEYS, StudyFile
from mesa_ray.training.cells import PRETRAIN, Cell, CurriculumStage
from mesa_ray.training.objectives import Objective, Shape, find_shape
from mesa_ray.training.settings import Settings
from mesa_ray.training.variants import CURRICULA

Axes = Mapping[str, list[Any]]  # each key's values
Point = Mapping[str, Any]  # one value for each key


def axes(grid: Any) -> dict[str, list[Any]]:
    return grid.model_dump(exclude_unset=True, exclude={"seed"})


def size(grid: Axes) -> int:
    return math.prod(map(len, grid.values()))


def check_curriculum_name(name: str) -> None:
    if name in (*CURRICULA, PRETRAIN) or not re.fullmatch(r"[a-z][a-z0-9_]{0,29}", name):
        raise UserError(
            f"has the name {name!r}; allowed: up to 30 lower-case letters, digits and _, and no built-in name"
        )


@dataclass(frozen=True)
class CellMaker:
    file: StudyFile
    own_shapes: Mapping[str, Shape]

    def cells(self, grid: Axes) -> list[Cell]:
        if size(grid) > MAX_POLICIES:
            raise UserError(f"makes {size(grid):,} cells; allowed: at most {MAX_POLICIES:,} policies")
        for key, values in grid.items():
            if len(set(values)) < len(values):
                repeated, _ = Counter(values).most_common(1)[0]
                raise UserError(f"{key} lists {repeated} twice; allowed: each value once")
        points = [dict(zip(grid, values)) for values in product(*grid.values())]
        return list(dict.fromkeys(map(self._cell, points)))

    def one_cell(self, grid: Axes) -> Cell:
        if size(grid) > 1:
            longest = max(grid, key=lambda key: len(grid[key]))
            raise UserError(f"has several values of {longest}; allowed here: one cell")
        return self.cells(grid)[0]

    def _cell(self, point: Point) -> Cell:
        rest = dict(point)
        objective = {key: rest.pop(key) for key in OBJECTIVE_KEYS if key in rest}
        curriculum = rest.pop("curriculum", None)
        reset_optimizer = rest.pop("reset_optimizer", False)
        settings = Settings.for_tier(**rest)
        if curriculum is None:
            if reset_optimizer:
                raise UserError("reset_optimizer does not apply; allowed with: curriculum")
            return Cell.single(settings, self._objective(objective))
        if objective:
            raise UserError(
                f"{next(iter(objective))} does not apply to a curriculum; allowed: in its stages, under curricula"
            )
        return Cell(settings, self._stages(curriculum, settings), curriculum, reset_optimizer)

    def _objective(self, point: Point) -> Objective:
        if not point:
            raise UserError(f"has no objective; allowed: any of {', '.join(OBJECTIVE_KEYS)}, or a curriculum")
        if "lambda" not in point and len(point) > 1:
            raise UserError("has signature_shape and reward, and so needs lambda to mix them; allowed: 0 to 1")
        mix = point.get("lambda", 1.0 if "reward" in point else 0.0) + 0.0  # Adding zero turns -0.0 into 0.0.
        shape = find_shape(point.get("signature_shape", "integrated"), self.own_shapes)
        return Objective(mix, shape, clean=mix > 0 and point.get("reward") == "clean")

    def _stages(self, name: str, settings: Settings) -> tuple[CurriculumStage, ...]:
        if name in CURRICULA:
            if settings.updates < 2:
                raise UserError("updates is 1; allowed for a curriculum: 2 or more")
            first, second = CURRICULA[name]
            half = settings.updates // 2
            return CurriculumStage(first, half), CurriculumStage(second, settings.updates - half)
        if name not in self.file.curricula:
            raise UserError(f"curriculum is {name!r}; allowed: {', '.join([*CURRICULA, *self.file.curricula])}")
        stages = []
        for stage in self.file.curricula[name]:
            keys = stage.model_dump(exclude_unset=True, exclude={"updates"})
            if size(keys) > 1:
                raise UserError(f"curricula.{name} has a list in a stage; allowed: one value for each key")
            objective = self._objective({key: values[0] for key, values in keys.items()})
            stages.append(CurriculumStage(objective, stage.updates))
        return tuple(stages)
