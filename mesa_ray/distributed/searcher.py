"""The Tune searcher that hands out stacks: each once those that it starts from are done, and a round at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ray.tune.search import Searcher

from mesa_ray.errors import UserError
from mesa_ray.pipeline.stack import Stack, with_seed_range

NextRound = Callable[[], Sequence[Stack]]


class StackSearcher(Searcher):
    """When every stack has finished it asks `next_round` for more, which is how a search chooses values and seeds.

    With `hands_over`, each stack has a second trial, which publishes it.
    """

    def __init__(self, stacks: Sequence[Stack], next_round: NextRound | None, hands_over: bool) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self.stacks: dict[str, Stack] = {}  # by trial name
        self.finished: set[str] = set()
        self.just_finished: list[Stack] = []  # until they are taken from here
        self.failures = 0
        self.refusal: UserError | None = None  # Tune would wrap it in a traceback.
        self._next_round = next_round
        self._names = Counter[str]()
        self._needs: dict[str, set[str]] = {}
        self._running: dict[str, tuple[str, bool]] = {}  # the name, and whether the trial only publishes
        self._hands_over = hands_over
        self._unpublished: list[str] = []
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
        if self._unpublished:
            return self._start(trial_id, self._unpublished.pop(0), publishes=True)
        if self._next_round and len(self.finished) == len(self.stacks):
            try:
                self._add(self._next_round())
            except UserError as refusal:
                self.refusal = refusal
        for name, needs in self._needs.items():
            if needs <= self.finished:
                del self._needs[name]
                return self._start(trial_id, name, publishes=False)
        # Until it hears that no more will come, Tune keeps an idle actor, and so its core.
        more_may_come = self._needs or self._next_round or self._hands_over
        return None if self._running and more_may_come else Searcher.FINISHED

    def _start(self, trial_id: str, name: str, publishes: bool) -> dict[str, Any]:
        self._running[trial_id] = name, publishes
        return {"trial": name, "stack": self.stacks[name], "publishes": publishes}

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        name, publishes = self._running.pop(trial_id)
        if error or "user_error" in (result or {}):
            self.failures += 1
        elif self._hands_over and not publishes:
            self._unpublished.append(name)
        else:
            self.finished.add(name)
            self.just_finished.append(self.stacks[name])

    def save(self, checkpoint_path: str) -> None:
        """The results folder is the only state."""
