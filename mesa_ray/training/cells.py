"""A cell of a study's grid, and its names. With a training seed it makes one policy."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mesa_ray.store.results import fingerprint
from mesa_ray.training.objectives import Objective
from mesa_ray.training.settings import Settings
from mesa_ray.training.variants import decimal, family, variant_name

PUBLISHED = "published"
PRETRAIN = "pretrain"


@dataclass(frozen=True)
class Stage:
    objective: Objective
    updates: int


@dataclass(frozen=True)
class Cell:
    settings: Settings
    stages: tuple[Stage, ...]
    curriculum: str | None = None  # its name, or PRETRAIN for the policy between two stages
    reset_optimizer: bool = False

    @classmethod
    def single(cls, settings: Settings, objective: Objective) -> "Cell":
        return cls(settings, (Stage(objective, settings.updates),))

    @property
    def objective(self) -> Objective:
        return self.stages[-1].objective

    @property
    def before(self) -> "Cell | None":
        """The policy that the last stage starts from. Curricula that begin alike share it."""
        if len(self.stages) == 1:
            return None
        reset = self.reset_optimizer and len(self.stages) > 2
        return replace(self, stages=self.stages[:-1], curriculum=PRETRAIN, reset_optimizer=reset)

    @property
    def axis(self) -> str:
        if self.curriculum:
            return PRETRAIN if self.curriculum == PRETRAIN else "C"
        if self.objective.mix == 0:
            return "B"
        return "control" if self.objective.clean and self.objective.mix == 1 else "A"

    @cached_property
    def condition(self) -> str:
        """The settings in which it departs from the published protocol."""
        changes = self.settings.departures()
        if self.axis == "A" and self.objective.shape != "integrated":
            changes["signature_shape"] = self.objective.shape
        if self.axis == "A" and self.objective.clean:
            changes["reward"] = "clean"
        if self.reset_optimizer:
            changes["reset_optimizer"] = True
        return ", ".join(f"{name}={str(value).lower()}" for name, value in sorted(changes.items())) or PUBLISHED

    @cached_property
    def label(self) -> str:
        objective = self.objective
        if self.axis == "C":
            return f"Curriculum-{str(self.curriculum).title().replace('_', '-')}"
        if objective.mix == 0:
            label = f"L-Signature-{objective.shape.title()}"
        elif objective.mix == 1:
            label = "L-Reward-Clean" if objective.clean else "L-Reward"
        else:
            label = f"L-Mixed-λ{decimal(objective.mix)}"
        return f"{label}-{self._pretrain_name.title()}" if self.axis == PRETRAIN else label

    @property
    def _pretrain_name(self) -> str:
        objective = self.objective
        named_by_variant = objective.mix == 0 or (objective.shape == "integrated" and not objective.clean)
        detail = "" if len(self.stages) == 1 and named_by_variant else f"-{fingerprint(self.stages)[:6]}"
        return f"pre{self.stages[-1].updates}{detail}"

    @cached_property
    def policy_id(self) -> str:
        return f"{re.sub(r'[^a-z0-9]', '_', self.label.lower().replace('λ', 'lambda_'))}_{self.settings.tier.lower()}"

    @property
    def name(self) -> str:
        """Unique in a results folder."""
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

    def columns(self) -> dict[str, Any]:
        """How the tables identify it."""
        return {
            "axis": self.axis,
            "condition": self.condition,
            "policy_id": self.policy_id,
            "policy_label": self.label,
            "tier": self.settings.tier,
            "lambda": self.objective.mix,
            "signature_shape": self.objective.shape,
            "curriculum_order": self.curriculum if self.axis == "C" else None,
        }


def condition_suffix(condition: str) -> str:
    """Short enough for a Windows path. The hash keeps apart conditions that read alike, such as -2 and 2."""
    if condition == PUBLISHED:
        return ""
    return f"_{re.sub(r'[^a-z0-9]+', '_', condition)[:24].strip('_')}_{fingerprint(condition)[:6]}"


def condition_has_basin(condition: str) -> bool:
    """Whether the task reward of this condition pays for the false basin at all."""
    return not {"reward=clean", "basin_weight=0.0"} & set(condition.split(", "))
