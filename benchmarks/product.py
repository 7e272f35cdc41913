"""Times one of the product's hot loops in this process, and prints one line of JSON. It needs no Ray."""

import argparse
import json
import time
from collections.abc import Callable

import torch

from mesa_ray.policy.bundled import PAIRS, bundled_policy
from mesa_ray.policy.network import Layer, Policy


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / repeats


def train(a: argparse.Namespace) -> float:
    """Seconds for one policy's whole training."""
    from mesa_ray.training.acceleration import Acceleration
    from mesa_ray.training.objectives import Objective
    from mesa_ray.training.ppo import Trainer
    from mesa_ray.training.settings import Settings

    settings = Settings.for_tier(a.tier, precision=a.precision)
    distinct_seeds = a.seeds or a.policies
    seeds = [index % distinct_seeds for index in range(a.policies)]
    objectives = [Objective(0.5)] * a.policies
    acceleration = Acceleration(compiled=not a.eager)
    trainer = Trainer(settings, objectives, seeds, device=a.device, acceleration=acceleration, tf32=True)
    seconds(trainer.update, 2 if a.device == "cuda" else 1)  # The first compiles, and on a GPU the second is recorded.
    if acceleration.notices:
        raise SystemExit(" ".join(acceleration.notices))
    return seconds(trainer.update, a.updates) * settings.updates / a.policies


def widened(policy: Policy, factor: int) -> Policy:
    """The same behaviour with every neuron repeated."""
    layers = []
    for index, (weight, bias) in enumerate(policy.layers):
        rows = factor if index else 1
        columns = factor if index < len(policy.widths) else 1
        layers.append(Layer(weight.repeat(rows, columns) / rows, bias.repeat(1, columns)))
    return Policy(tuple(layers), policy.obs_mean, policy.obs_std)


def axis_t(a: argparse.Namespace) -> float:
    """Times the ablation of every neuron, for each of the first PCs and in both directions."""
    from mesa_ray.interpret.basis import Basis
    from mesa_ray.interpret.pair import Direction, Pair
    from mesa_ray.interpret.tables import ablation_tables

    pair = Pair(*(widened(bundled_policy(name), a.width // 256) for name in PAIRS["cliff"]), device=a.device)
    basis = Basis.of(pair)
    seeds = pair.episodes(a.episodes, min_gap=0)
    pcs = [basis.pcs(pc) for pc in range(1, a.pcs + 1)]
    batches = [pcs] if a.device == "cuda" else [[pc] for pc in pcs]
    ablation_tables(pair, Direction.C_TO_P, seeds[:1], batches[0])
    return seconds(lambda: [ablation_tables(pair, d, seeds, batch) for d in Direction for batch in batches])


def attribution(a: argparse.Namespace) -> float:
    """Times the same ten rankings by attribution, on fresh episodes."""
    from mesa_ray.interpret.attribution import attribute
    from mesa_ray.interpret.basis import Basis
    from mesa_ray.interpret.pair import Direction, Pair
    from mesa_ray.worlds.seeds import RANKING_SEEDS

    pair = Pair(*map(bundled_policy, PAIRS["cliff"]), device=a.device)
    basis = Basis.of(pair)
    pcs = [basis.pcs(pc) for pc in range(1, a.pcs + 1)]
    seeds = range(RANKING_SEEDS[0], RANKING_SEEDS[0] + a.episodes)
    attribute(pair, Direction.C_TO_P, seeds[:1], pcs)
    return seconds(lambda: [attribute(pair, direction, seeds, pcs) for direction in Direction])


def evaluate(a: argparse.Namespace) -> float:
    """Times the probe slate and the battery of the collapsed policy, whose episodes all run to the end."""
    from mesa_ray.evaluation.interventions import intervention_response
    from mesa_ray.evaluation.probes import probe_trials

    policy = [bundled_policy(PAIRS["cliff"][1])]
    probe_trials(policy, [10_000])
    return seconds(lambda: (probe_trials(policy), intervention_response(policy)))


def env(a: argparse.Namespace) -> float:
    """Times 100,000 steps with random actions, resets included."""
    import gymnasium
    import numpy as np

    made = gymnasium.make(a.env)
    made.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-1, 1, (100_000, *made.action_space.shape)).astype(np.float32)

    def play() -> None:
        for action in actions:
            _, _, terminated, truncated, _ = made.step(action)
            if terminated or truncated:
                made.reset()

    return seconds(play)


def main() -> None:
    works = {"train": train, "axis-t": axis_t, "attribution": attribution, "evaluate": evaluate, "env": env}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    for flag, default in {"device": "cpu", "tier": "Small", "precision": "fp32", "env": "ShadowField-v0"}.items():
        parser.add_argument(f"--{flag}", default=default)
    for flag, number in {"policies": 1, "seeds": 0, "updates": 5, "episodes": 8, "width": 256, "pcs": 5}.items():
        parser.add_argument(f"--{flag}", type=int, default=number)
    parser.add_argument("--eager", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(json.dumps({"seconds": works[arguments.work](arguments)}))


if __name__ == "__main__":
    main()
