"""Finding, among a folder's cells, those that differ only in some numeric keys."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from mesa_ray.experiments.cell_display import shown, value_text
from mesa_ray.experiments.cells import CELL_KEY, IDENTITY, all_cells
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.keys import Keys
from mesa_ray.pipeline.population import Population
from mesa_ray.stats.intervals import described_columns
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.training.loss_terms import NO_TERM
from mesa_ray.training.objectives import INTEGRATED
from mesa_ray.training.settings import NEVER
from mesa_ray.training.task_rewards import CANONICAL

CELL_SCORES = (*IDENTITY, *described_columns("old_basin_pref", "mean_terminal_alignment"))


@dataclass(frozen=True)
class Slice:
    held: Keys  # λ, and the other keys that vary in the folder
    cells: pd.DataFrame  # CELL_SCORES, and the sliced keys as `x` and `y`
    updates: int | None  # None if they differ in it
    has_basin: bool  # whether the basin paid in any of the cells that are broken

    @property
    def label(self) -> str:
        return ", ".join(f"{shown(key)} {value_text(value)}" for key, value in self.held.items())


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def numeric_keys(population: Population) -> list[str]:
    """Those that vary. A seed is a name, and no quantity."""
    columns = population.key_columns
    keys = [key for key in columns.keys if key != "init_seed"]
    return [key for key in keys if len({cell[key] for cell in columns.cells.values() if _is_number(cell[key])}) > 1]


def slices(population: Population, keys: Sequence[str]) -> list[Slice]:
    """Every group of cells that agree in all other keys."""
    columns = population.key_columns
    groups = defaultdict(list)
    for row in population.shared(all_cells)[list(CELL_SCORES)].to_dict("records"):
        cell = columns.cells[tuple(row[column] for column in CELL_KEY)]
        if all(_is_number(cell[key]) for key in keys):
            held = tuple((key, cell[key]) for key in dict.fromkeys(["lambda", *columns.keys]) if key not in keys)
            groups[held].append(row | {axis: float(cell[key]) for axis, key in zip("xy", keys)})
    found = []
    for held, rows in groups.items():
        cells = pd.DataFrame(rows).sort_values(list("xy"[: len(keys)]), ignore_index=True)
        names = list(zip(cells.condition, cells.policy_id))
        budgets = {columns.cells[name]["updates"] for name in names}
        broken = {name for name, pref in zip(names, cells.old_basin_pref) if pref > BREACH_LEVEL}
        found.append(
            Slice(
                held={key: value for key, value in held if _is_worth_naming(key, value)},
                cells=cells,
                updates=budgets.pop() if len(budgets) == 1 else None,
                has_basin=bool(broken & population.shared(_paid_cells)),
            )
        )
    return found


def _paid_cells(population: Population) -> set[tuple[str, str]]:
    """Those whose policies the basin paid, in any stage."""
    catalogue = Catalogue(population.records, [])
    return {(policy.condition, policy.policy_id) for policy in population.policies if catalogue.met_basin(policy)}


def _is_worth_naming(key: str, value: object) -> bool:
    """A name that is the default says nothing."""
    return value not in (None, CANONICAL.name, INTEGRATED.name, NO_TERM, NEVER) or key == "tier"
