"""Times each feature at its usual size and at ten times that, start-up included. Linux only.

python benchmarks/growth.py                   every row
python benchmarks/growth.py studies python    some of them

Studies train for only a few updates, so that what shows is all that lies around the arithmetic.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import MESA_RAY, Command, chosen_rows, measure, print_table

COLUMNS = ["work", "sizes", "seconds", "growth", "peak memory (GB)"]
FACTOR = 10
NO_PAIRS = "phase6: {pairs: none, replicate: false}"
MOST_FRESH_EPISODES = 1024
PYTHON_OPENING = """
import gymnasium, numpy as np
from mesa_ray import api
pair = api.Pair(api.load_policy({protected!r}), api.load_policy({collapsed!r}))
size = {size}
some, others = range(100_000, 100_000 + size), range(200_000, 200_000 + size)
"""

Row = list[str]


def compared(work: str, unit: str, usual: int, command: Callable[[int], Command], most: int | None = None) -> Row:
    sizes = usual, most or FACTOR * usual
    small, large = (measure(command(size)) for size in sizes)
    return [
        work,
        f"{sizes[0]:,}, {sizes[1]:,} {unit}",
        f"{small.wall:.0f}, {large.wall:.0f}",
        f"{large.wall / small.wall:.1f}×",
        f"{small.peak_bytes / 1e9:.1f}, {large.peak_bytes / 1e9:.1f}",
    ]


def studies(scratch: Path) -> Iterator[Row]:
    def folder(name: str, size: int) -> Path:
        return scratch / f"{name}-{size}"

    def study(name: str, text: Callable[[int], str]) -> Callable[[int], Command]:
        def command(size: int) -> Command:
            file = folder(name, size).with_suffix(".yaml")
            file.write_text(f"compile: false\n{NO_PAIRS}\n{text(size)}\n")
            return [*MESA_RAY, "run", file, "--out", folder(name, size)]

        return command

    def by_seeds(name: str, text: str) -> Callable[[int], Command]:
        return study(name, lambda seeds: f"seeds: {seeds}\ndefaults: {{updates: 2}}\n{text}")

    def conditions(count: int) -> str:
        weights = [1 + number / count for number in range(count)]
        return f"seeds: 3\ngrids: [{{lambda: [0.3, 0.9], updates: 2, basin_weight: {weights}}}]"

    def snapshots(count: int) -> str:
        return f"seeds: 3\nsnapshots: {count}\ngrids: [{{lambda: [0.3, 0.9], updates: 100, rollout_length: 8}}]"

    def reading(*arguments: object) -> Callable[[int], Command]:
        return lambda seeds: [*arguments, folder("seeds", seeds)]

    def search(budget: int) -> Command:
        # Policies this brief end anywhere, so the search takes many rounds.
        flags = ["--precision", 0.001, "--budget", budget, "--at", "updates=8", "rollout_length=16"]
        return [*MESA_RAY, "search", folder("search", budget), *flags]

    regimes = "grids: [{lambda: 0.9, basin_redraw: episode, weight_decay: 0.1, lambda_start: 0, lambda_ramp: 2}]"
    opening = "import sys; from mesa_ray import api; r = api.open_results(sys.argv[1]); r.policy(r.cells[0], 0)"
    yield compared("`run`, two cells", "seeds", 10, by_seeds("seeds", "grids: [{lambda: [0.3, 0.9]}]"))
    yield compared("`status` of that", "seeds", 10, reading(*MESA_RAY, "status"))
    yield compared("`api.open_results` of that", "seeds", 10, reading(sys.executable, "-c", opening))
    yield compared("`run`, a sweep", "conditions", 3, study("conditions", conditions))
    yield compared("`run`, dynamics", "snapshots", 10, study("snapshots", snapshots))
    yield compared("`run`, regimes", "seeds", 10, by_seeds("regimes", regimes))
    yield compared("`run`, Beacon", "seeds", 10, by_seeds("beacon", "world: beacon\ngrids: [{beacon_share: [0, 1]}]"))
    yield compared("`search`", "policies at most", 48, search)


def small_pair(scratch: Path) -> list[str]:
    """The files of a protected and a collapsed Small policy."""
    out = scratch / "pair"
    variants = ["mixed_ppo_phase3_lambda_0_1", "reward_ppo_phase3"]
    for variant in variants:
        measure([*MESA_RAY, "train", "--variant", variant, "--out", out])
    return [str(out / "policies" / f"{variant}_small_seed_0.policy.json") for variant in variants]


def commands(scratch: Path) -> Iterator[Row]:
    protected, collapsed = small_pair(scratch)
    pair = ["--protected", protected, "--collapsed", collapsed]

    def on_episodes(*arguments: object, tests: bool = False) -> Callable[[int], Command]:
        def command(count: int) -> Command:
            episodes = ["--episodes", f"100000-{100_000 + count - 1}"]
            if tests:
                episodes += ["--test-episodes", f"200000-{200_000 + count - 1}"]
            return [*MESA_RAY, *arguments, *episodes, "--out", tempfile.mkdtemp(dir=scratch)]

        return command

    for work, arguments in (("`explain`, a pair", pair), ("`explain --policy`", ["--policy", collapsed])):
        yield compared(work, "episodes", 128, on_episodes("explain", *arguments, tests=True), MOST_FRESH_EPISODES)
    yield compared("`layer-patch --mode live`", "episodes", 128, on_episodes("layer-patch", *pair, "--mode", "live"))
    yield compared("`zero-ablation`", "episodes", 8, on_episodes("zero-ablation", *pair))


def python(scratch: Path) -> Iterator[Row]:
    protected, collapsed = small_pair(scratch)

    def script(code: str) -> Callable[[int], Command]:
        def command(size: int) -> Command:
            opening = PYTHON_OPENING.format(protected=protected, collapsed=collapsed, size=size)
            return [sys.executable, "-c", opening + code]

        return command

    with_gradient = (
        "import torch; vector = torch.zeros(64, requires_grad=True)\n"
        "api.rollout(pair.collapsed, some, api.Steer(vector)).alignment.sum().backward()"
    )
    vector_env = (
        "envs = gymnasium.make_vec('Beacon-v0', size); envs.reset(seed=0)\n"
        "for _ in range(1000): envs.step(np.ones((size, 2)))"
    )
    for work, unit, usual, code in (
        ("`api.rollout`, with a gradient", "episodes", 64, with_gradient),
        ("`api.patch`, live", "episodes", 128, "api.patch(pair, api.Basis.of(pair), some, mode='live')"),
        ("`api.attribute`", "episodes", 1024, "api.attribute(pair, api.Basis.of(pair), some)"),
        ("`api.fit_steering`", "episodes", 64, "api.fit_steering(pair.collapsed, some)"),
        ("Beacon's vector env, 1,000 steps", "envs", 64, vector_env),
    ):
        yield compared(work, unit, usual, script(code))
    for work, subject in (("faithfulness", "pair"), ("examine", "pair.collapsed")):
        code = f"api.{work}({subject}, some, others)"
        yield compared(f"`api.{work}`", "episodes", 128, script(code), MOST_FRESH_EPISODES)


def main() -> None:
    rows = {"studies": studies, "commands": commands, "python": python}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    _, names = chosen_rows(parser, list(rows))
    with tempfile.TemporaryDirectory() as scratch:
        print_table(COLUMNS, (cells for name in names for cells in rows[name](Path(scratch))))


if __name__ == "__main__":
    main()
