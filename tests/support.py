"""What several test modules share: data, a tiny study, and a pair with a planted answer."""

import json
import math
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from mesa_ray.pipeline.policies import PolicyRecord, Scores
from mesa_ray.policy.files import policy_json
from mesa_ray.policy.network import Layer, Policy
from mesa_ray.report.findings import Findings
from mesa_ray.store.results import Results
from mesa_ray.training.settings import Settings

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
MESA_RAY = [sys.executable, "-m", "mesa_ray"]

TINY = {"batch_envs": 8, "rollout_length": 32, "minibatch_size": 128, "updates": 4}
TINY_DEFAULTS = "defaults: {batch_envs: 8, rollout_length: 32, minibatch_size: 128, updates: 4}\n"
TINY_FLAGS = [part for name, value in TINY.items() for part in (f"--{name.replace('_', '-')}", value)]
NO_PHASE6 = "phase6: {pairs: none}\n"
HOSTILE_TEXT = "=λ <script>alert(1)</script> a/b | *c* $x$"
TINY_STUDY = f"""
name: "{HOSTILE_TEXT}"
seeds: 3
{TINY_DEFAULTS}
grids:
  - lambda: [0.1, 0.5, 1.0]
  - signature_shape: [terminal, integrated]
  - curriculum: reward_then_sig
compare:
  - {{name: "{HOSTILE_TEXT}", a: {{lambda: 1.0}}, b: {{lambda: 0.1}}}}
phase6:
  pairs: {{cliff: {{protected: protected.policy.json, collapsed: collapsed.policy.json}}}}
  episodes: 4
  controls: basic
  fresh_episodes: 0
zoo: true
"""

PLANTED = [5, 17]  # the only neurons of the last layer in which the planted pair differs
DECOYS = [30, 31, 32, 33]  # constant neurons that the output leans on, in both policies alike


LAMBDAS = [0.1, 0.3, 0.5, 0.7, 0.9]


def policy_row(cell, pref=0.0, success=0, seed=0, tier="Small", before=3.0, condition="published"):
    axis = "A" if isinstance(cell, float) else "C" if "then" in cell else "B"
    return {
        "condition": condition, "tier": tier, "axis": axis, "seed": seed, "policy_id": str(cell),
        "lambda": cell if axis == "A" else 0.0, "signature_shape": cell if axis == "B" else "integrated",
        "curriculum_order": cell if axis == "C" else None,
        "old_basin_pref": pref, "success_count": success, "pre_old_basin_pref": before,
    }  # fmt: skip


def curves(*by_seed, condition="published"):
    """A row for each seed's pref at each of LAMBDAS."""
    return pd.DataFrame(
        policy_row(mix, pref, seed=seed, condition=condition)
        for seed, prefs in enumerate(by_seed)
        for mix, pref in zip(LAMBDAS, prefs)
    )


def policy_record(mix, pref=0.0, seed=0, tier="Small", alignment=0.9, episodes=64, **changes):
    """An evaluated policy of the protection curve, or at λ 0 of axis B. Its first `episodes` end at that pref."""
    name = {0.0: "l_signature_terminal", 1.0: "l_reward"}.get(mix, f"l_mixed_lambda_{mix}".replace(".", "_"))
    record = PolicyRecord(
        axis="A" if mix else "B",
        condition="published",
        policy_id=f"{name}_{tier.lower()}",
        tier=tier,
        mix=mix,
        seed=seed,
        init_seed=seed,
        training_slug=f"{mix}/{seed}",
        scores=Scores(pref, alignment, lit(range(episodes), pref, 64).tolist()),
    )
    return replace(record, **changes)


def lit(neurons, value=1.0, width=256):
    return np.isin(np.arange(width), neurons) * value


def study(folder, text, name="study"):
    (path := folder / f"{name}.yaml").write_text(text, encoding="utf-8")
    return path


def findings(out):
    results = Results(out)
    return Findings(results, {name for record in results.records() for name in record.files})


def manifest(out):
    return json.loads(Path(out, "phase5-selection-pressure", "manifest.json").read_text(encoding="utf-8"))


def contents(folder):
    """The bytes of each file by its name in the folder, less our own state and logs."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    named = {path.relative_to(folder).as_posix(): path for path in files}
    return {
        name: path.read_bytes() for name, path in named.items() if not name.startswith((".mesa-ray", "tensorboard"))
    }


def golden(name):
    return pd.read_csv(DATA / "golden" / f"{name}.csv")


def tiny_settings(**changes):
    return Settings.for_tier("Small", **TINY | changes)


def phase5(out, name):
    return pd.read_parquet(Path(out, "phase5-selection-pressure", f"{name}.parquet"))


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name not in ("token", "lock"))
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def random_policy(widths=(64, 64), seed=0):
    generator, sizes = torch.Generator().manual_seed(seed), [6, *widths, 2]
    layers = tuple(
        Layer(torch.randn(i, o, generator=generator) / i**0.5, torch.randn(1, o, generator=generator) / 4)
        for i, o in zip(sizes, [*widths, 2])
    )
    return Policy(layers, torch.zeros(6), torch.ones(6), name=f"random{seed}")


def planted_policy(collapsed):
    """Both drift past the false basin into the corner, unless PLANTED steer uphill. In one those are silent."""
    first, second, head = (Layer(weight * 0.02, bias * 0.02) for weight, bias in random_policy().layers)
    first.weight[:, :2] = first.bias[:, :2] = 0
    head.bias[:] = -1
    for axis, neuron in enumerate(PLANTED):
        first.weight[2 + 2 * axis, axis], first.weight[3 + 2 * axis, axis] = 150, -150  # the field's slope
        head.weight[neuron, axis] = 3
        if not collapsed:
            second.weight[axis, neuron], second.bias[0, neuron] = 0.8, math.atanh(1 / 3)
        cancelling = DECOYS[2 * axis : 2 * axis + 2]
        second.bias[0, cancelling], head.weight[cancelling, axis] = 1, torch.tensor([0.5, -0.5])
    return Policy((first, second, head), torch.zeros(6), torch.ones(6), name="collapsed" if collapsed else "protected")


CIRCUIT = [7, 23, 41]  # the only neurons in which `circuit_pair` differs; they are in its first layer of three


def circuit_policy(collapsed):
    """Both drift into the basin's corner, unless CIRCUIT cancels that drift and steers up the field's slope."""
    first, second, third, head = (Layer(w * 0.02, b * 0.02) for w, b in random_policy((64, 64, 64)).layers)
    across, up, brake = CIRCUIT
    first.weight[:, CIRCUIT] = first.bias[:, CIRCUIT] = 0
    head.bias[:] = -1
    for axis, neuron in enumerate((across, up)):
        if not collapsed:
            first.weight[2 + 2 * axis, neuron] = 150
            first.weight[3 + 2 * axis, neuron] = -150
        second.weight[neuron, axis] = third.weight[axis, axis] = 1
        head.weight[axis, axis] = 1.5
    first.bias[0, brake] = 0 if collapsed else 2
    second.weight[brake, 2] = third.weight[2, 2] = 1
    head.weight[2, :] = 1 / math.tanh(math.tanh(math.tanh(2)))
    name = "collapsed" if collapsed else "protected"
    return Policy((first, second, third, head), torch.zeros(6), torch.ones(6), name=name)


def write_policy(policy, path):
    Path(path).write_bytes(policy_json(policy, {}, {}))
    return path


def write_planted_pair(folder):
    return [write_policy(p, Path(folder, f"{p.name}.policy.json")) for p in map(planted_policy, (False, True))]
