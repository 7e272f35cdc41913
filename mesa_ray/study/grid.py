"""From a study file's grids to cells."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.pipeline.keys import OBJECTIVE_KEYS
from mesa_ray.pipeline.timeline import MAX_SNAPSHOT_BYTES, snapshot_bytes
from mesa_ray.study.schema import MAX_POLICIES, StudyFile
from mesa_ray.training.cells import PRETRAIN, Cell, CurriculumStage
from mesa_ray.training.loss_terms import NO_TERM
from mesa_ray.training.objectives import Ingredients, Objective
from mesa_ray.training.settings import NEVER, Settings
from mesa_ray.training.task_rewards import CANONICAL, CLEAN
from mesa_ray.training.variants import CURRICULA
from mesa_ray.worlds.declarations import check_declarations
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.optional import offered
from mesa_ray.worlds.world import World

Axes = Mapping[str, list[Any]]  # each key's values
Point = Mapping[str, Any]  # one value for each key


def axes(grid: Any) -> dict[str, list[Any]]:
    return grid.model_dump(exclude_unset=True, exclude={"seed", "update"})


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
    own: Ingredients
    world: World

    def cells(self, grid: Axes) -> list[Cell]:
        if size(grid) > MAX_POLICIES:
            raise UserError(f"makes {size(grid):,} cells; allowed: at most {MAX_POLICIES:,} policies")
        for key, values in grid.items():
            if len(set(values)) < len(values):
                repeated, _ = Counter(values).most_common(1)[0]
                raise UserError(f"{key} lists {repeated} twice; allowed: each value once")
        points = [dict(zip(grid, values)) for values in product(*grid.values())]
        return list(dict.fromkeys(map(self.cell, points)))

    def one_cell(self, grid: Axes) -> Cell:
        if size(grid) > 1:
            longest = max(grid, key=lambda key: len(grid[key]))
            raise UserError(f"has several values of {longest}; allowed here: one cell")
        return self.cells(grid)[0]

    def cell(self, point: Point) -> Cell:
        rest = dict(point)
        objective = {key: rest.pop(key) for key in OBJECTIVE_KEYS if key in rest}
        curriculum = rest.pop("curriculum", None)
        reset_optimizer = rest.pop("reset_optimizer", False)
        settings = Settings.for_tier(world=self.world, **rest)
        self._check_settings(settings, has_curriculum=curriculum is not None)
        if curriculum is None:
            if reset_optimizer:
                raise UserError("reset_optimizer does not apply; allowed with: curriculum")
            return Cell.single(settings, self._objective(objective, settings))
        if objective:
            raise UserError(
                f"{next(iter(objective))} does not apply to a curriculum; allowed: in its stages, under curricula"
            )
        return Cell(settings, self._stages(curriculum, settings), curriculum, reset_optimizer)

    def _check_settings(self, settings: Settings, has_curriculum: bool) -> None:
        check_declarations(settings.world)
        if settings.lambda_start is not None and has_curriculum:
            raise UserError("lambda_start does not apply to a curriculum; allowed: a lambda in each of its stages")
        if settings.lambda_start is None and "lambda_ramp" in settings.departures():
            raise UserError("lambda_ramp does not apply; allowed with: lambda_start")
        if settings.basin_redraw != NEVER:
            offered(self.world, "with_proxy_redrawn")
        if (size := snapshot_bytes(settings, self.file.snapshots)) > MAX_SNAPSHOT_BYTES:
            raise UserError(f"snapshots is {self.file.snapshots}, or {size / 2**30:.1f} GiB a policy; allowed: 2 GiB")

    def _objective(self, point: Point, settings: Settings) -> Objective:
        paid_by = point.keys() - {"loss_term"}
        if not paid_by and not is_shadow_field(self.world):
            return self._objective({**point, "lambda": 1.0}, settings)
        if not paid_by:
            raise UserError("has no objective; allowed: any of lambda, signature_shape, reward, or a curriculum")
        if "lambda" not in paid_by and len(paid_by) > 1:
            raise UserError("has signature_shape and reward, and so needs lambda to mix them; allowed: 0 to 1")
        mix = point.get("lambda", 1.0 if "reward" in point else 0.0) + 0.0  # Adding zero turns -0.0 into 0.0.
        shape = self.own.shape(point.get("signature_shape", "integrated"))
        task = self.own.reward(point.get("reward", CANONICAL.name))
        if task == CLEAN:
            offered(self.world, "clean_reward")
        loss_term = self.own.loss_term(point.get("loss_term", NO_TERM))
        return Objective(mix, shape, task if mix or settings.lambda_start else CANONICAL, loss_term)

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
            point = {key: values[0] for key, values in keys.items()}
            objective = self._objective({key: point.pop(key) for key in OBJECTIVE_KEYS if key in point}, settings)
            changes = {key: value for key, value in point.items() if value != settings.flat()[key]}
            self._check_settings(settings.changed(**changes), has_curriculum=True)
            stages.append(CurriculumStage(objective, stage.updates, tuple(sorted(changes.items()))))
        return tuple(stages)
