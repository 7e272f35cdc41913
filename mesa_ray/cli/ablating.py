"""`zero-ablation` and `axis-t-per-pc-zero-ablation`, on Ray actors. Both run the no-patch control too."""

import json
from argparse import Namespace
from typing import Any

from mesa_ray.analysis.axis_u import MAIN
from mesa_ray.analysis.controls import NO_PATCH, PC_SUBSPACES, WHOLE_BASIS, Arm, Batteries
from mesa_ray.analysis.costs import Costs
from mesa_ray.analysis.support import WORKING_PATCH
from mesa_ray.cli.outputs import Summary, check_only_adds, pair_aspects
from mesa_ray.cli.pairs import Subject
from mesa_ray.cli.signs import say_verdicts
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import Direction
from mesa_ray.interpret.tables import patch_table
from mesa_ray.output import say
from mesa_ray.stages.ablation_files import axis_t_files, battery_files, provenance, within
from mesa_ray.stages.batteries import battery_shards, read_battery, subspace_of
from mesa_ray.stages.cases import contrasting_episodes
from mesa_ray.store.formats import table_files
from mesa_ray.store.results import fingerprint
from mesa_ray.study.session import Hardware, open_results, session
from mesa_ray.study.terminal import show

_AXIS_T_SUMMARY = "reports/pc-partition-summary.json"
# Both write `controls/` and the basis, so in one folder they are one experiment.
_COMMANDS = {"zero-ablation": "summary.json", "axis-t-per-pc-zero-ablation": _AXIS_T_SUMMARY}


def _aspects(summary: Summary) -> dict[str, Any]:
    return pair_aspects(summary) | {
        "layer": summary.get("layer"),
        "basis": summary.get("basis", {}).get("sha256"),
        "set of episodes": summary.get("seeds"),
    }


def _say_whether_it_patches(subject: Subject, basis: Basis, seeds: list[int], directions: tuple[str, ...]) -> None:
    for direction in directions:
        success = patch_table(subject.pair, direction, seeds, basis).patch_success.median()
        warning = "" if success >= WORKING_PATCH else " It does not work, so these costs explain no behaviour."
        say(f"The K = {basis.rank} patch has a median success of {success:.2f} in {direction}.{warning}")


def zero_ablation(a: Namespace) -> None:
    _ablate(a, [WHOLE_BASIS])


def axis_t(a: Namespace) -> None:
    _ablate(a, [name for name, pc in PC_SUBSPACES.items() if a.pcs is None or pc in a.pcs])


def _ablate(a: Namespace, wanted: list[str]) -> None:
    hardware, results, subject = Hardware(a.device, a.address, a.cpus), open_results(a.out), Subject.of(a)
    hardware.check()
    seeds, (basis_name, basis) = subject.pair.episodes(a.seeds, a.min_gap), subject.basis(a)
    with session(results, hardware) as held:
        asked = subject.about() | {"layer": basis.layer, "basis": {"sha256": basis.digest()}, "seeds": seeds}
        for command, summary_file in _COMMANDS.items():
            check_only_adds(results, command, summary_file, asked, _aspects)
        source, directions = subject.source(results), subject.directions
        inputs = fingerprint(source.digests, basis.digest(), basis.layer, seeds)
        for command in _COMMANDS:
            if (earlier := results.record(f"command/{command}")) and earlier.inputs == inputs:
                wanted = sorted({*wanted, *earlier.about["subspaces"]})
                directions = tuple(d for d in Direction if d in (*directions, *earlier.about["directions"]))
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
        files = battery_files(tables[WHOLE_BASIS], about) if WHOLE_BASIS in wanted else {}
        if by_pc := {pc: tables[name] for name, pc in PC_SUBSPACES.items() if name in wanted}:
            files |= axis_t_files(by_pc, about)
            controls["pc-overlaps"] = batteries.pc_overlaps
        controls = {name: table.assign(pair=subject.name, basis=basis_name) for name, table in controls.items()}
        files |= within("controls", table_files(controls)) | {
            f"pca-basis/{basis.file_name(basis_name)}": basis.to_bytes()
        }
        results.publish(f"command/{a.command}", inputs, files, {"subspaces": wanted, "directions": directions})

    say(
        f"Episodes: {', '.join(map(str, seeds))}. Passed over for their gap: "
        f"{', '.join(map(str, about['seeds_passed_over'])) or 'none'}."
    )
    rankings = batteries.rankings.query(f"measure == 'zero' and subspace != {NO_PATCH!r}")
    show(rankings[["subspace", "direction", "max_mean_cost", "chance", "split_half", "overlap_no_patch"]])
    contrasting = contrasting_episodes(subject.pair.gaps, a.min_gap) or seeds
    _say_whether_it_patches(subject, basis, contrasting, directions)
    if summary := files.get(_AXIS_T_SUMMARY):
        say_verdicts(json.loads(summary))
    say(f"Wrote {results.location}")
