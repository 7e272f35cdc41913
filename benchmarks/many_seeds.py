"""Trains the Small cells over 32 seeds, and compares their means with those of the JAX peer.

python benchmarks/many_seeds.py --out results/many-seeds
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from mesa_ray import api
from mesa_ray.report.text import table

GOLDEN = Path(__file__).parents[1] / "tests" / "data" / "golden" / "many-seeds.csv"
TOLERANCE = 3.5  # standard errors of the difference
PROTOCOLS = {"published": {}, "fresh_layouts": {"layouts": "fresh"}, "no_stop_on_success": {"stop_on_success": False}}


def grid(cell: str) -> dict:
    if cell.startswith("lambda_"):
        return {"lambda": float(cell.removeprefix("lambda_"))}
    return {"reward": cell} if cell == "clean" else {"signature_shape": cell}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tier", choices=["Small", "Medium"], default="Small")
    parser.add_argument("--protocol", choices=PROTOCOLS, default="published")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--out", default="results/many-seeds", help="running again resumes")
    a = parser.parse_args()
    golden = pd.read_csv(GOLDEN)
    golden = golden[(golden.tier == a.tier) & (golden.protocol == a.protocol)]
    out = Path(a.out, f"{a.tier.lower()}-{a.protocol}-{a.precision}")
    with tempfile.TemporaryDirectory() as folder:
        grids = [grid(cell) for cell in golden.cell.unique()]
        study = {"seeds": golden.seed.nunique(), "defaults": {"tier": a.tier} | PROTOCOLS[a.protocol], "grids": grids}
        (path := Path(folder, "many-seeds.yaml")).write_text(json.dumps(study))
        api.run_study(path, out, stages=["phase5"], precision=a.precision)

    ours = pd.read_csv(out / "phase5-selection-pressure" / "policies-summary.csv")
    by_axis = {"A": "lambda_" + ours["lambda"].astype(str), "B": ours.signature_shape, "control": "clean"}
    ours["cell"] = np.select([ours.axis == axis for axis in by_axis], list(by_axis.values()), "")
    rows = []
    worst = 0.0
    for cell, theirs in golden.groupby("cell", sort=False):
        row = {"cell": cell}
        for name, figure in (("success", "success_count"), ("pref", "old_basin_pref")):
            mine = ours[figure][ours.cell == cell]
            peer = theirs[figure]
            z = (mine.mean() - peer.mean()) / np.hypot(mine.sem(), peer.sem())
            row |= {name: f"{mine.mean():.2f}", f"peer {name}": f"{peer.mean():.2f}", f"{name} z": f"{z:+.1f}"}
            worst = float(np.max([worst, abs(z)]))
        rows.append(row)
    print(f"\n{table(rows)}\n\nThe largest difference is {worst:.1f} standard errors; the tolerance is {TOLERANCE}.")
    raise SystemExit(not worst <= TOLERANCE)


if __name__ == "__main__":
    main()
