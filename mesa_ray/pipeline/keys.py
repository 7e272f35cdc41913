"""A cell as its grid keys, and the columns that tables get for the keys that vary."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.training.conditions import condition_keys, departures
from mesa_ray.training.task_rewards import CLEAN

Keys = dict[str, Any]

OBJECTIVE_KEYS = ("lambda", "signature_shape", "reward", "loss_term")
_COLUMN_NAMES = {"curriculum": "curriculum_order"}  # where a key's column has another name


def key_name(key: Any) -> str:
    """Keys are read whatever their letter case, and with - for _."""
    return str(key).strip().lower().replace("-", "_").replace("λ", "lambda")


def cell_keys(policy: PolicyRecord) -> Keys:
    """Every grid key of its cell. A curriculum has no objective keys: its stages do."""
    keys = {"lambda": policy.mix, "curriculum": policy.curriculum_order} | condition_keys(policy.condition, policy.tier)
    keys["signature_shape"] = policy.signature_shape
    if policy.axis == "control":
        keys["reward"] = CLEAN.name
    if policy.axis == "C" or policy.is_pretrain:
        keys |= dict.fromkeys(OBJECTIVE_KEYS)
    return keys


def varying(cells: Iterable[Keys]) -> list[str]:
    """The keys that differ among these cells. The tier stands for the sizes that come with it."""
    cells = list(cells)
    found = []
    for key in cells[0] if cells else ():
        within = [cell["tier"] if key != "tier" and _comes_with_tier(key) else None for cell in cells]
        values = {(tier, cell[key]) for tier, cell in zip(within, cells) if _applies(key, cell)}
        if len(values) > len({tier for tier, _ in values}):
            found.append(key)
    return found


def _comes_with_tier(key: str) -> bool:
    return key in ("hidden_size", "depth", "batch_envs", "rollout_length", "minibatch_size", "lr", "updates")


def _applies(key: str, cell: Keys) -> bool:
    return key not in OBJECTIVE_KEYS or cell[key] is not None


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
        one_of_each = {(policy.condition, policy.policy_id): policy for policy in policies}
        cells = {name: cell_keys(policy) for name, policy in one_of_each.items()}
        return cls(cells, varying(cells.values()))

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
