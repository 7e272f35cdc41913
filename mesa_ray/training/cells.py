"""A cell of a study's grid, and its names. With a training seed it makes one policy."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mesa_ray.store.results import fingerprint
from mesa_ray.training.conditions import condition_of, condition_suffix
from mesa_ray.training.objectives import INTEGRATED, Objective
from mesa_ray.training.settings import Settings
from mesa_ray.training.task_rewards import CANONICAL
from mesa_ray.training.variants import decimal, family, variant_name

PRETRAIN = "pretrain"
SEARCH = "search"  # the axis of the policies that a search chose, which are on no curve


@dataclass(frozen=True)
class CurriculumStage:
    objective: Objective
    updates: int
    changes: tuple[tuple[str, Any], ...] = ()  # its own reward keys, in place of the cell's


@dataclass(frozen=True)
class Cell:
    settings: Settings
    stages: tuple[CurriculumStage, ...]
    curriculum: str | None = None  # its name, or PRETRAIN for the policy between two stages
    reset_optimizer: bool = False

    @classmethod
    def single(cls, settings: Settings, objective: Objective) -> "Cell":
        return cls(settings, (CurriculumStage(objective, settings.updates),))

    @property
    def objective(self) -> Objective:
        return self.stages[-1].objective

    @property
    def stage_settings(self) -> Settings:
        """Those of the last stage."""
        last = self.stages[-1]
        return self.settings.changed(updates=last.updates, **dict(last.changes))

    @property
    def before(self) -> "Cell | None":
        """The policy that the last stage starts from. Curricula that begin alike share it."""
        if len(self.stages) == 1:
            return None
        reset = self.reset_optimizer and len(self.stages) > 2
        return replace(self, stages=self.stages[:-1], curriculum=PRETRAIN, reset_optimizer=reset)

    @property
    def axis(self) -> str:
        """Which part of the study it belongs to: A mixes rewards, B shapes the signature, C orders a curriculum."""
        if self.curriculum:
            return PRETRAIN if self.curriculum == PRETRAIN else "C"
        if self.objective.mix == 0:
            return "B"
        return "control" if self.objective.clean and self.objective.mix == 1 else "A"

    @cached_property
    def condition(self) -> str:
        """The settings in which it departs from the published protocol."""
        changes = self.settings.departures()
        objective = self.objective
        is_mixed = self.axis == "A" or self.settings.lambda_start is not None
        if is_mixed and self.axis != "B" and objective.shape != INTEGRATED:
            changes["signature_shape"] = objective.shape.name
        if is_mixed and self.axis != "control" and objective.task != CANONICAL:
            changes["reward"] = objective.task.name
        if objective.loss_term and not self.curriculum:
            changes["loss_term"] = objective.loss_term.name
        if self.reset_optimizer:
            changes["reset_optimizer"] = True
        return condition_of(changes)

    @cached_property
    def label(self) -> str:
        objective = self.objective
        if self.axis == "C":
            return f"Curriculum-{str(self.curriculum).title().replace('_', '-')}"
        if objective.mix == 0:
            label = f"L-Signature-{objective.shape.name.title()}"
        elif objective.mix == 1:
            label = "L-Reward-Clean" if objective.clean else "L-Reward"
        else:
            label = f"L-Mixed-λ{decimal(objective.mix)}"
        return f"{label}-{self._pretrain_name.title()}" if self.axis == PRETRAIN else label

    @property
    def _pretrain_name(self) -> str:
        objective = self.objective
        named_by_variant = objective.mix == 0 or (objective.shape == INTEGRATED and not objective.clean)
        name = f"pre{self.stages[-1].updates}"
        has_extras = bool(objective.own_parts or self.stages[-1].changes)
        if len(self.stages) == 1 and named_by_variant and not has_extras:
            return name
        return f"{name}-{_stages_fingerprint(self.stages)[:6]}"

    @cached_property
    def policy_id(self) -> str:
        spelled_out = self.label.lower().replace("λ", "lambda_")
        stem = re.sub(r"[^a-z0-9]", "_", spelled_out)
        return f"{stem}_{self.settings.tier.lower()}"

    @property
    def name(self) -> str:
        """A name that is unique in a results folder."""
        return self.policy_id + condition_suffix(self.condition)

    @property
    def variant(self) -> str:
        return f"curriculum_{self.curriculum}" if self.axis == "C" else variant_name(self.objective)

    @cached_property
    def run_label(self) -> str:
        detail = ""
        if self.axis == PRETRAIN:
            detail = f"_{self._pretrain_name}"
        elif self.axis == "A" and family(self.objective) == "L-Mixed":
            detail = f"_lambda_{decimal(self.objective.mix).replace('.', '_')}"
        return f"phase5{detail}{condition_suffix(self.condition)}"

    def columns(self) -> dict[str, str | float | None]:
        """The columns that identify it in the tables."""
        return {
            "axis": self.axis,
            "condition": self.condition,
            "policy_id": self.policy_id,
            "policy_label": self.label,
            "tier": self.settings.tier,
            "lambda": self.objective.mix,
            "signature_shape": self.objective.shape.name,
            "curriculum_order": self.curriculum if self.axis == "C" else None,
        }


def _stages_fingerprint(stages: tuple[CurriculumStage, ...]) -> str:
    """Hashes the stages. File names hold this hash, so the document below must keep its form."""
    document = [
        {
            "objective": {
                "mix": stage.objective.mix,
                "shape": stage.objective.shape.name,
                "clean": stage.objective.clean,
                **{name: part for name, part in stage.objective.own_parts.items() if name in ("reward", "loss_term")},
            },
            "updates": stage.updates,
            **dict(stage.changes),
        }
        for stage in stages
    ]
    return fingerprint(document)
