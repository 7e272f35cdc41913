"""The Tune searcher that hands out stacks: each once those that it starts from are done, and a round at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ray.tune.search import Searcher

from mesa_ray.errors import UserError
from mesa_ray.pipeline.stack import Stack, with_seed_range

NextRound = Callable[[], Sequence[Stack]]


class StackSearcher(Searcher):
    """When every stack has finished it asks `next_round` for more, which is how a search chooses values and seeds."""

    def __init__(self, stacks: Sequence[Stack], next_round: NextRound) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self.stacks: dict[str, Stack] = {}  # by trial name
        self.finished: set[str] = set()
        self.refusal: UserError | None = None  # Tune would wrap it in a traceback.
        self._next_round = next_round
        self._names = Counter[str]()
        self._needs: dict[str, set[str]] = {}
        self._running: dict[str, str] = {}
        self._add(stacks)

    def __getstate__(self) -> dict:
        return {}  # Tune pickles its searcher, for a way of resuming that is not used here.

    def _add(self, stacks: Sequence[Stack]) -> None:
        named = {self._trial_name(stack): stack for stack in stacks}
        maker = {run.slug: name for name, stack in named.items() for run in stack.runs}
        for name, stack in named.items():
            self._needs[name] = {maker[slug] for slug in stack.awaited if slug in maker}
        self.stacks |= named

    def _trial_name(self, stack: Stack) -> str:
        first, *others = stack.cell_names
        name = with_seed_range(f"{first}+{len(others)}_cells" if others else first, stack.runs)
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}_{self._names[name]}"

    def suggest(self, trial_id: str) -> Any:
        if len(self.finished) == len(self.stacks):
            try:
                self._add(self._next_round())
            except UserError as refusal:
                self.refusal = refusal
        for name, needs in self._needs.items():
            if needs <= self.finished:
                del self._needs[name]
                self._running[trial_id] = name
                return {"trial": name, "stack": self.stacks[name]}
        return None if self._running else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        name = self._running.pop(trial_id)
        if not error and "user_error" not in (result or {}):
            self.finished.add(name)

    def save(self, checkpoint_path: str) -> None:
        """The results folder is the only state."""
