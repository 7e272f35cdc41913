"""Do a few features of a sparse autoencoder carry the collapse better than as many neurons?

    mesa-ray run smoke --plugin examples/sparse_autoencoder.py

It trains an autoencoder on both policies' activations in the pair's layer, and picks the features and the neurons in
which the two differ most. Then it copies those from one policy into the other, on episodes that chose none of them.
"""

from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from mesa_ray import api

TRAINING_EPISODES = range(30_000, 30_064)
FEATURES_PER_NEURON = 2
ACTIVE_FEATURES = 16
STEPS = 600
BATCH = 256
COUNTS = (1, 4, 16, 64)  # how many features or neurons a patch copies
WORKING_PATCH = 0.5  # in patch success
CLEAR_LEAD = 0.1  # in patch success

RESULTS = api.Table(
    "sparse-autoencoder/feature-patch",
    ["direction", "units", "count", "episodes", "median_patch_success", "variance_explained"],
    row="direction, kind of unit and count",
)


class Autoencoder(nn.Module):
    """Only its largest few features are active at a time."""

    def __init__(self, activations: Tensor, generator: torch.Generator) -> None:
        super().__init__()
        width = activations.shape[1]
        directions = nn.functional.normalize(torch.randn(FEATURES_PER_NEURON * width, width, generator=generator))
        self.centre = activations.mean(0)
        self.encoder = nn.Parameter(directions.T.clone())
        self.decoder = nn.Parameter(directions)

    def encode(self, activations: Tensor) -> Tensor:
        strengths = ((activations - self.centre) @ self.encoder).relu()
        largest = strengths.topk(ACTIVE_FEATURES)
        return torch.zeros_like(strengths).scatter(-1, largest.indices, largest.values)

    def unexplained(self, activations: Tensor) -> Tensor:
        """The share of the variance that the reconstruction misses."""
        centred = activations - self.centre
        return (self.encode(activations) @ self.decoder - centred).square().sum() / centred.square().sum()


def train_autoencoder(activations: Tensor) -> Autoencoder:
    generator = torch.Generator().manual_seed(0)
    autoencoder = Autoencoder(activations, generator)
    optimiser = torch.optim.Adam(autoencoder.parameters(), lr=3e-3)
    with torch.enable_grad():
        for _ in range(STEPS):
            batch = activations[torch.randint(len(activations), (BATCH,), generator=generator)]
            optimiser.zero_grad()
            autoencoder.unexplained(batch).backward()
            optimiser.step()
    return autoencoder.requires_grad_(False)


def replayed(rollout: api.Rollout, layer: str) -> Tensor:
    """[step, episode, neuron]. After its end an episode keeps its last activations."""
    steps = torch.arange(len(rollout.played))[:, None].minimum(rollout.steps - 1)
    return rollout.traces[layer][steps, torch.arange(len(rollout.steps))]


def copying(encode: Any, decoder: Tensor, units: Tensor, donor: Tensor, layer: str) -> api.StepEdit:
    """An edit that gives those units the donor's values, and leaves the rest of the layer as it is."""

    def copy(activations: Tensor, step: int, episodes: Tensor) -> Tensor:
        change = encode(donor[step, episodes]) - encode(activations)
        return activations + change[:, units] @ decoder[units]

    return api.StepEdit(copy, layer)


def patch_features_and_neurons(pair: api.Pair, layer: str, episodes: list[int]) -> pd.DataFrame:
    policies = pair.protected, pair.collapsed
    protected, collapsed = (api.rollout(policy, TRAINING_EPISODES, record=layer) for policy in policies)
    autoencoder = train_autoencoder(torch.cat([run.traces[layer][run.played] for run in (protected, collapsed)]))
    both_played = protected.played & collapsed.played
    width = len(autoencoder.centre)
    kinds = {"features": (autoencoder.encode, autoencoder.decoder), "neurons": (torch.clone, torch.eye(width))}

    tested = [api.rollout(policy, episodes, record=layer) for policy in policies]
    explained = 1 - autoencoder.unexplained(torch.cat([run.traces[layer][run.played] for run in tested])).item()
    rows = []
    for kind, (encode, decoder) in kinds.items():
        difference = encode(protected.traces[layer][both_played]) - encode(collapsed.traces[layer][both_played])
        ranking = (difference.abs().mean(0) * decoder.norm(dim=1)).argsort(descending=True)
        for direction, donor, recipient in (("P_to_C", 0, 1), ("C_to_P", 1, 0)):
            gap = tested[recipient].preference - tested[donor].preference
            for count in (count for count in COUNTS if count <= width):
                edit = copying(encode, decoder, ranking[:count], replayed(tested[donor], layer), layer)
                patched = api.rollout(policies[recipient], episodes, edits=edit)
                success = (tested[recipient].preference - patched.preference) / gap
                rows.append((direction, kind, count, len(episodes), success.nanquantile(0.5).item(), explained))
    return pd.DataFrame(rows, columns=RESULTS.columns)


def draw(findings: api.Findings) -> Any:
    figure, axes = api.panels(2, height=3, sharey=True)
    for panel, (direction, rows) in zip(axes, findings.table(RESULTS).groupby("direction", sort=False)):
        for kind, line in rows.groupby("units"):
            panel.plot(line["count"].astype(str), line.median_patch_success, "o-", label=kind)
        panel.set(title=direction, xlabel="units copied")
    axes[0].set_ylabel("median patch success")
    axes[0].legend()
    return figure


PLOT = api.Plot(
    name="sparse-autoencoder",
    title="Features against neurons",
    caption="At 1 the patched policy ends where the donor does, and at 0 where it would have anyway.",
    table=RESULTS,
    draw=draw,
)


def comparison(direction: str, rows: pd.DataFrame) -> str:
    """Compares the two kinds at the smallest count at which either works."""
    working = rows[rows.median_patch_success >= WORKING_PATCH]
    if working.empty:
        return (
            f"In {direction}, neither features nor neurons reach a median patch success of {WORKING_PATCH}, "
            f"with up to {rows['count'].max()} copied."
        )
    count = working["count"].min()
    success = rows[rows["count"] == count].set_index("units").median_patch_success
    lead = success["features"] - success["neurons"]
    better = "features" if lead > 0 else "neurons"
    reading = "about the same" if abs(lead) < CLEAR_LEAD else f"the {better} do better"
    return (
        f"In {direction}, the smallest count tried at which a patch works is {count}. There features have a median "
        f"patch success of {success['features']:.2f} and neurons {success['neurons']:.2f}: {reading}."
    )


class SparseAutoencoder(api.PairExperiment):
    name = "sparse-autoencoder"
    activity = "Training a sparse autoencoder"
    outputs = (RESULTS,)
    plots = (PLOT,)

    def jobs(self, pairs: api.Pairs) -> list[api.Job]:
        if not pairs.is_headline:
            return []
        return [self.job(patch_features_and_neurons, pairs.main, pairs.layer, pairs.episodes_with_gap())]

    def tables(self, pairs: api.Pairs) -> dict:
        return {RESULTS: pairs.read(self.jobs(pairs))} if pairs.is_headline else {}

    def sections(self, findings: api.Findings) -> list[api.Section]:
        table = findings.table(RESULTS)
        sentences = [comparison(direction, rows) for direction, rows in table.groupby("direction", sort=False)]
        sentences.append(
            f"That is on {table.episodes[0]} episodes of the main pair, from one autoencoder, which explains "
            f"{table.variance_explained[0]:.1%} of the layer's variance there."
        )
        return [api.Section("Features of a sparse autoencoder", " ".join(sentences), [PLOT])]


EXPERIMENTS = [SparseAutoencoder()]
