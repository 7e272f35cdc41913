"""A cell as its grid keys, and the columns that tables get for the keys that vary."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.store.formats import plain
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.training.conditions import condition_keys, departures
from mesa_ray.training.protocol import PUBLISHED_SETTINGS
from mesa_ray.training.task_rewards import CLEAN
from mesa_ray.training.variants import CURRICULA

Keys = dict[str, Any]

OBJECTIVE_KEYS = {"lambda": float, "signature_shape": str, "reward": str, "loss_term": str}
NONE_IS_A_VALUE = ("curriculum", "lambda_start", "init_seed")
_COLUMN_NAMES = {"curriculum": "curriculum_order"}  # where a key's column has another name


def key_name(key: Any) -> str:
    """Keys are read whatever their letter case, and with - for _."""
    return str(key).strip().lower().replace("-", "_").replace("λ", "lambda")


def cell_keys(policy: PolicyRecord, by_slug: Mapping[str, PolicyRecord]) -> Keys:
    """Every grid key of its cell. A curriculum has None for those that its stages set, and their sum of updates."""
    keys = {"lambda": policy.mix, "curriculum": policy.curriculum_order} | condition_keys(policy.condition, policy.tier)
    keys["signature_shape"] = policy.signature_shape
    if policy.axis == "control":
        keys["reward"] = CLEAN.name
    if policy.axis == "C" or policy.is_pretrain:
        stages = [policy]
        while stages[-1].pretrain_slug in by_slug:
            stages.append(by_slug[str(stages[-1].pretrain_slug)])
        keys |= {
            key: None
            for stage in stages
            for key, value in stage.settings.items()
            if plain(keys[key]) != value and key != "updates"
        }
        keys |= dict.fromkeys(OBJECTIVE_KEYS)
        if policy.curriculum_order not in CURRICULA:
            keys["updates"] = sum(stage.settings["updates"] for stage in stages)
    return keys


def varying(cells: Iterable[Keys]) -> list[str]:
    """The keys that differ among these cells. The tier stands for the sizes that come with it."""
    cells = list(cells)
    return [key for key in (cells[0] if cells else ()) if _varies(key, cells)]


def _varies(key: str, cells: list[Keys]) -> bool:
    applying = [cell for cell in cells if cell[key] is not None or key in NONE_IS_A_VALUE]
    follows_tier = key != "tier" and all(
        PUBLISHED_SETTINGS[cell["tier"]].get(key, ()) == cell[key] for cell in applying
    )
    return not follows_tier and len({cell[key] for cell in applying}) > 1


def column_values(values: Iterable[Any]) -> pd.Series:
    """One type for a column: a point is text, and so are numbers that stand among words."""
    values = list(values)
    if any(isinstance(value, str | tuple) for value in values):
        values = [
            None if value is None else str(list(value) if isinstance(value, tuple) else value) for value in values
        ]
    return pd.Series(values)


@dataclass(frozen=True)
class KeyColumns:
    """Adds a column for each key that varies in a folder, after a table's own."""

    cells: Mapping[tuple[str, str], Keys]  # by condition and policy_id
    keys: list[str]

    @classmethod
    def of(cls, policies: Iterable[PolicyRecord]) -> "KeyColumns":
        by_slug = {policy.training_slug: policy for policy in policies}
        one_of_each = {(policy.condition, policy.policy_id): policy for policy in by_slug.values()}
        cells = {name: cell_keys(policy, by_slug) for name, policy in one_of_each.items()}
        return cls(cells, varying(cells[name] for name, policy in one_of_each.items() if not policy.is_pretrain))

    def add_to(self, contents: Contents) -> Contents:
        widened: Contents = {}
        for output, content in contents.items():
            if isinstance(output, Table) and isinstance(content, pd.DataFrame):
                output, content = self.widened(output, content)
            widened[output] = content
        return widened

    def widened(self, table: Table, rows: pd.DataFrame) -> tuple[Table, pd.DataFrame]:
        rows = table.checked(rows).reset_index(drop=True)
        for prefix in ("", "a_", "b_"):  # A comparison has two cells in a row.
            if f"{prefix}condition" in rows:
                rows = self._with_columns(rows, prefix)
        return replace(table, columns=list(rows.columns)), rows

    def _with_columns(self, rows: pd.DataFrame, prefix: str) -> pd.DataFrame:
        conditions = rows[f"{prefix}condition"]
        if not set(conditions) <= {condition for condition, _ in self.cells}:
            return rows  # A plugin's column of that name is about something else.
        if f"{prefix}policy_id" in rows:
            keys = self.keys
            cells = [self.cells.get(name, {}) for name in zip(conditions, rows[f"{prefix}policy_id"])]
        else:
            keys = [key for key in self.keys if key not in ("lambda", "curriculum", "tier")]
            any_tier = next(iter(self.cells.values()))["tier"] if self.cells else ""
            tiers = rows["tier"].fillna(any_tier) if "tier" in rows else [any_tier] * len(rows)
            keys = [key for key in keys if key not in OBJECTIVE_KEYS or self._is_in_a_condition(key)]
            cells = [condition_keys(condition, tier) for condition, tier in zip(conditions, tiers)]
        columns = {prefix + _COLUMN_NAMES.get(key, key): column_values(cell.get(key) for cell in cells) for key in keys}
        return rows.assign(**{name: values for name, values in columns.items() if name not in rows})

    def _is_in_a_condition(self, key: str) -> bool:
        return any(key in departures(condition) for condition, _ in self.cells)
