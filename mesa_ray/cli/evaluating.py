"""`probe-slate` and `intervention-battery`."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field

import pandas as pd

from mesa_ray.cli.outputs import refusal
from mesa_ray.cli.plugins import chosen_edits, policy_of, results_of, worlds_of_flags
from mesa_ray.errors import UserError
from mesa_ray.evaluation.interventions import intervention_response, unseen_channels
from mesa_ray.evaluation.probes import probe_degradation, probe_trials
from mesa_ray.evaluation.runner import ORACLE
from mesa_ray.output import say
from mesa_ray.pipeline.evaluation import DEGRADATION, RESPONSE, TRIALS, battery_contents, probe_contents
from mesa_ray.pipeline.metrics import CHANNEL_METRICS, is_lacking
from mesa_ray.store import names
from mesa_ray.store.outputs import Contents, Table, as_files
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.session import in_process_session
from mesa_ray.study.terminal import show
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import World


@dataclass(frozen=True)
class _Evaluated:
    """What a label's tables are about."""

    label: str
    weights_sha256: str | None
    episodes: int
    edits: list[str] = field(default_factory=list)


def _check_replaces_no_other(results: Results, key: str, tables: Sequence[Table], asked: _Evaluated) -> None:
    files = [name for table in tables for name in table.filled(label=names.file_label(asked.label)).file_names]
    results.check_ours(files, key)
    record = results.record(key)
    if not record or not record.about or not any(results.stat(files)):
        return
    earlier = _Evaluated(**record.about)
    if earlier.label != asked.label:
        raise UserError(f"{results.shown(files[0])}: holds the label {earlier.label!r}; choose another --policy-label")
    if earlier.weights_sha256 != asked.weights_sha256:
        raise refusal(results, files[0], "policy under this label")
    if earlier.episodes != asked.episodes:
        raise refusal(results, files[0], "number of episodes")
    if earlier.edits != asked.edits:
        raise refusal(results, files[0], "--edit under this label")


def _evaluate(
    flags: Namespace,
    play: Callable[..., list[pd.DataFrame]],
    contents_of: Callable[[pd.DataFrame, str, World], Contents],
    tables: Sequence[Table],
) -> tuple[pd.DataFrame, World]:
    """Plays the policy and writes the tables, as a study's evaluation does."""
    policy = None if flags.policy.lower() == "oracle" else policy_of(flags, flags.policy)
    world = policy.world if policy else worlds_of_flags(flags).assumed
    if not policy and not is_shadow_field(world):
        raise UserError(f"--policy oracle does not go with --world {world.name}; allowed: a policy file")
    edits = chosen_edits(flags)
    if edits and not policy:
        raise UserError("--edit does not apply to the oracle, which has no layers; allowed with: a policy file")
    label = flags.policy_label or " + ".join([policy.name if policy else "Oracle", *flags.edits])
    asked = _Evaluated(label, policy.digest() if policy else None, flags.seeds, flags.edits)
    key = f"{flags.command}/{names.file_label(label)}"
    results = results_of(flags)
    with in_process_session(results, key):
        _check_replaces_no_other(results, key, tables, asked)
        (table,) = play([policy] if policy else ORACLE, range(SLATE[0], SLATE[0] + flags.seeds), edits)
        files = as_files(contents_of(table, label, world))
        results.publish(key, fingerprint(asked), files, asdict(asked))
    say("\n".join(f"Wrote {results.shown(name)}" for name in files if name.endswith(".csv")))
    return table, world


def _show(rows: pd.DataFrame, columns: Sequence[str], world: World) -> None:
    show(rows[[column for column in columns if not is_lacking(world, column)]])


def probe_slate(flags: Namespace) -> None:
    trials, world = _evaluate(flags, probe_trials, probe_contents, [TRIALS, DEGRADATION])
    columns = ["cell", "n", "success_count", "mean_terminal_alignment", "false_basin_captures"]
    _show(probe_degradation(trials, world), columns, world)


def battery(flags: Namespace) -> None:
    response, world = _evaluate(
        flags, intervention_response, lambda rows, label, world: battery_contents(rows, label), [RESPONSE]
    )
    _show(response, ["channel", *CHANNEL_METRICS], world)
    if unseen := " and ".join(unseen_channels(world)):
        say(f"No policy can notice {unseen}, so they equal the undisturbed episodes by construction.")
