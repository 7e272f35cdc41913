"""The two edits behind every patching table. Each can differ from episode to episode, so that one batch holds many."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mesa_ray.evaluation.edits import LayerEdit, Step

NO_NEURON = -1


@dataclass(frozen=True, eq=False)
class ReplayPatch(LayerEdit):
    """h ← h + Q (target - Qᵀ h), where the target is what the donor had at that step of its own episode."""

    layer: str | None
    basis: Tensor  # [W, K]
    target: Tensor  # [T, donor episodes, K]
    donor_episode: Tensor  # [E]
    components: Tensor | None = None  # [E, K]: 1 for those that the episode patches and 0 for the rest; by default, all

    def apply(self, activations: Tensor, step: Step) -> Tensor:
        return activations.addmm(self._shortfall(activations, step), self.basis.T)

    def overwrite(self, activations: Tensor, step: Step) -> None:
        activations.addmm_(self._shortfall(activations, step), self.basis.T)

    def _shortfall(self, activations: Tensor, step: Step) -> Tensor:
        donor_episode = self.donor_episode.index_select(0, step.episodes)
        target = self.target[step.number].index_select(0, donor_episode)
        shortfall = target - activations.mm(self.basis)
        if self.components is None:
            return shortfall
        return shortfall * self.components.index_select(0, step.episodes)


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
