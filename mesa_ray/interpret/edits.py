"""The edits behind the patching tables. Each can differ from episode to episode, so that one batch holds many."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mesa_ray.evaluation.edits import LayerEdit, Step
from mesa_ray.policy.network import PolicyStack

NO_NEURON = -1

Source = Callable[[Step], Tensor]  # what an edit puts in, with a row for each episode that is still going


@dataclass(frozen=True, eq=False)
class ReplayedDonor:
    """What the donor had at that step of its own episode."""

    recorded: Tensor  # [T, donor episodes, K]
    donor_episode: Tensor  # [E]

    def __call__(self, step: Step) -> Tensor:
        return self.recorded[step.number].index_select(0, self.donor_episode.index_select(0, step.episodes))


@dataclass(frozen=True, eq=False)
class LiveDonor:
    """What the donor makes of the recipient's present observation, through its own normaliser."""

    donor: PolicyStack
    layer: int
    basis: Tensor | None = None  # [W, K], to give components in place of neurons

    def __call__(self, step: Step) -> Tensor:
        activations = self.donor.activations(step.observation[:, None], self.layer)[0]
        return activations if self.basis is None else activations.mm(self.basis)


@dataclass(frozen=True, eq=False)
class Patch(LayerEdit):
    """h ← h + Q (target - Qᵀ h)"""

    layer: str | None
    basis: Tensor  # [W, K]
    target: Source
    components: Tensor | None = None  # [E, K]: 1 for those that the episode patches and 0 for the rest; by default, all

    def apply(self, activations: Tensor, step: Step) -> Tensor:
        return activations.addmm(self._shortfall(activations, step), self.basis.T)

    def overwrite(self, activations: Tensor, step: Step) -> None:
        activations.addmm_(self._shortfall(activations, step), self.basis.T)

    def _shortfall(self, activations: Tensor, step: Step) -> Tensor:
        shortfall = self.target(step) - activations.mm(self.basis)
        if self.components is None:
            return shortfall
        return shortfall * self.components.index_select(0, step.episodes)


@dataclass(frozen=True, eq=False)
class Blend(LayerEdit):
    """h ← h + m (source - h), neuron by neuron."""

    layer: str | None
    source: Source
    weights: Tensor  # [E, W]: m, as numbers or as a mask

    def apply(self, activations: Tensor, step: Step) -> Tensor:
        return activations.lerp(self.source(step), self.weights.index_select(0, step.episodes).to(activations.dtype))


@dataclass(frozen=True, eq=False)
class Scale(LayerEdit):
    """h ← m h, neuron by neuron."""

    layer: str | None
    mask: Tensor  # [E, W]

    def apply(self, activations: Tensor, step: Step) -> Tensor:
        return activations * self.mask.index_select(0, step.episodes)


@dataclass(frozen=True, eq=False)
class FillNeurons(LayerEdit):
    """Ablates each episode's own neurons, by setting them to a fill."""

    layer: str | None
    neurons: Tensor  # [E, M]; a row that ablates nothing is all NO_NEURON
    fill: Tensor  # [W] for a constant, or [T, fill episodes, W]
    fill_episode: Tensor  # [E]

    def apply(self, activations: Tensor, step: Step) -> Tensor:
        return activations.scatter(1, *self._columns_and_values(activations, step))

    def overwrite(self, activations: Tensor, step: Step) -> None:
        activations.scatter_(1, *self._columns_and_values(activations, step))

    def _columns_and_values(self, activations: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        neurons = self.neurons.index_select(0, step.episodes)
        # NO_NEURON writes neuron 0's own value back.
        columns = neurons.clamp(min=0)
        if self.fill.ndim == 1:
            fill = self.fill.take(columns)
        else:
            fill_episode = self.fill_episode.index_select(0, step.episodes)
            fill = self.fill[step.number][fill_episode[:, None], columns]
        return columns, torch.where(neurons == NO_NEURON, activations.gather(1, columns), fill)
