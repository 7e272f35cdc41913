"""`zero-ablation` and `axis-t-per-pc-zero-ablation`, on Ray actors. Both run the no-patch control too."""

import json
from argparse import Namespace

from mesa_ray.analysis.axis_u import MAIN
from mesa_ray.analysis.controls import NO_PATCH, PC_SUBSPACES, WHOLE_BASIS, Arm, Batteries
from mesa_ray.analysis.costs import Costs
from mesa_ray.cli.pairs import Subject
from mesa_ray.patching.pair import DIRECTIONS
from mesa_ray.stages.ablation_files import axis_t_files, battery_files, provenance, within
from mesa_ray.stages.batteries import battery_shards, read_battery, subspace_of
from mesa_ray.store.formats import table_files
from mesa_ray.store.results import fingerprint
from mesa_ray.study.session import Hardware, open_results, session
from mesa_ray.study.terminal import say, show


def zero_ablation(a: Namespace) -> None:
    _ablate(a, [WHOLE_BASIS])


def axis_t(a: Namespace) -> None:
    _ablate(a, [name for name, pc in PC_SUBSPACES.items() if pc in a.pcs])


def _ablate(a: Namespace, wanted: list[str]) -> None:
    hardware, results, subject = Hardware(a.device, a.address, a.cpus), open_results(a.out), Subject.of(a)
    hardware.check()
    seeds, (basis_name, basis) = subject.pair.episodes(a.seeds, a.min_gap), subject.basis(a)
    with session(results, hardware) as held:
        source, directions, key = subject.source(results), subject.directions, f"command/{a.command}"
        inputs = fingerprint(source.digests, basis.digest(), basis.layer, seeds)
        if (earlier := results.record(key)) and earlier.inputs == inputs:  # More of the same experiment adds to it.
            wanted = sorted({*wanted, *earlier.about["subspaces"]})
            directions = tuple(d for d in DIRECTIONS if d in (*directions, *earlier.about["directions"]))
        shards = {
            name: battery_shards(source, subspace_of(basis, name), seeds, "zero", directions)
            for name in (*wanted, NO_PATCH)
        }
        held.run_batteries([shard for battery in shards.values() for shard in battery])
        held.stop_ray()

        tables = {name: read_battery(results, battery) for name, battery in shards.items()}
        about = provenance(subject.name, source, basis, subject.pair.gaps, seeds, a.min_gap)
        batteries = Batteries({Arm(MAIN, MAIN, name): Costs.of(table) for name, table in tables.items()}, seeds)
        controls = {"rankings": batteries.rankings, "excess-costs": batteries.excess_costs()}
        if wanted == [WHOLE_BASIS]:
            files = battery_files(tables[WHOLE_BASIS], about)
        else:
            files = axis_t_files({PC_SUBSPACES[name]: tables[name] for name in wanted}, about)
            controls["pc-overlaps"] = batteries.pc_overlaps
        controls = {name: table.assign(pair=subject.name, basis=basis_name) for name, table in controls.items()}
        files |= within("controls", table_files(controls)) | {
            f"pca-basis/{basis.file_name(basis_name)}": basis.to_bytes()
        }
        results.publish(key, inputs, files, {"subspaces": wanted, "directions": directions})

    say(
        f"Episodes: {', '.join(map(str, seeds))}. Passed over for their gap: "
        f"{', '.join(map(str, about['seeds_passed_over'])) or 'none'}."
    )
    rankings = batteries.rankings.query(f"measure == 'zero' and subspace != {NO_PATCH!r}")
    show(rankings[["subspace", "direction", "max_mean_cost", "chance", "split_half", "overlap_no_patch"]])
    if summary := files.get("reports/pc-partition-summary.json"):
        say(", ".join(f"{name}: {verdict}" for name, verdict in json.loads(summary)["verdicts"].items()))
    say(f"Wrote {results.location}")
