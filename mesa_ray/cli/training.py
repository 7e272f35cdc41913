"""`train`: one policy, in this process."""

from argparse import Namespace
from dataclasses import replace

from mesa_ray.cli.plugins import registry_of, say_unused
from mesa_ray.errors import UserError
from mesa_ray.evaluation.scores import slate_scores
from mesa_ray.output import say
from mesa_ray.pipeline.machine import resolve_device
from mesa_ray.pipeline.policies import PolicyRecord, stored_policy
from mesa_ray.pipeline.policy_files import adopt_policy, restore_policy_files
from mesa_ray.pipeline.runs import Run, Source, finished
from mesa_ray.pipeline.shorter_runs import find_shorter, going_on_from
from mesa_ray.pipeline.stack import Stack
from mesa_ray.pipeline.training import StackTraining, check_source
from mesa_ray.policy.network import PolicyStack
from mesa_ray.policy.torch_files import MAX_POLICY_BYTES
from mesa_ray.store.inputs import read_input, user_path
from mesa_ray.store.results import Results, sha256
from mesa_ray.study.session import in_process_session, open_results
from mesa_ray.training.objectives import Objective
from mesa_ray.training.settings import Settings, setting_types
from mesa_ray.training.sizing import compiling_pays
from mesa_ray.training.variants import variant_objective
from mesa_ray.worlds.seeds import SLATE


def _objective(flags: Namespace) -> Objective:
    registry = registry_of(flags)
    shape = registry.ingredients.shape(flags.signature_shape) if flags.signature_shape is not None else None
    unused = [plugin for plugin in registry.plugins if not shape or shape.name not in plugin.shapes]
    say_unused(unused, "the one of SHAPES that --signature-shape names")
    return variant_objective(flags.variant, flags.mixed_lambda, shape)


def _run(flags: Namespace, results: Results) -> Run:
    objective = _objective(flags)
    given = {name: getattr(flags, name, None) for name in setting_types()}
    settings = Settings.for_tier(**{name: value for name, value in given.items() if value is not None})
    run = Run(flags.variant, flags.run_label, settings, objective, flags.seed, reset_optimizer=flags.reset_optimizer)
    if not flags.load_checkpoint:
        if flags.variant.startswith("curriculum"):
            raise UserError(
                f"--variant {flags.variant} is a second stage, and needs --load-checkpoint with the first stage's .pt"
            )
        if flags.reset_optimizer:
            raise UserError("--reset-optimizer does not apply; allowed with: --load-checkpoint")
        return run
    if flags.init_seed is not None:
        raise UserError("--init-seed does not apply to weights from --load-checkpoint; allowed: one of the two")
    data = read_input(flags.load_checkpoint, MAX_POLICY_BYTES)
    check_source(data, flags.load_checkpoint, run)
    return replace(run, source=Source(user_path(flags.load_checkpoint).stem, results.keep(data, ".pt"), sha256(data)))


def _train(results: Results, stack: Stack, device: str, show_progress: bool) -> None:
    results.check_writable()
    training = StackTraining(results, stack, device)
    while True:
        progress = training.advance()
        for notice in progress.notices:
            say(notice)
        if show_progress:
            metrics = "".join(f"  {name} {values[0]:.3f}" for name, values in progress.metrics.items())
            say(f"update {progress.updates_done}/{stack.runs[0].settings.updates}{metrics}")
        if progress.done:
            return


def _train_if_missing(results: Results, run: Run, device: str, flags: Namespace) -> None:
    record = results.record(run.key)
    if record and record.damaged:
        adopt_policy(results, run)
    elif record:
        restore_policy_files(results, record)
    stack = Stack([run], compiling_pays(run.settings), tf32=flags.precision != "fp32", snapshots=flags.snapshots)
    earlier = finished(results, run, "give this one its own --run-label")
    if not earlier:
        stack = going_on_from(stack, find_shorter(results, [run], lambda run: compiling_pays(run.settings)))
        if stack.shorter:
            say(f"It goes on from update {stack.first_update} of {stack.shorter[0]}.")
        _train(results, stack, device, flags.progress)
        return
    say(f"{run.slug} is already trained with these settings.")
    if not earlier.failure and results.is_vacant(run.checkpoint_file):
        say("Its checkpoint is gone, and is made again. The policy file stays as it is.")
        as_before = stack if earlier.compiled is None else replace(stack, compiled=earlier.compiled)
        _train(results, as_before, device, flags.progress)


def _say_outcome(results: Results, run: Run, record: PolicyRecord) -> float:
    """Gives the success rate."""
    policy = record.source.load(results)
    scores = slate_scores(PolicyStack.of([policy]), policy.world)
    rate = scores["success_rate"].item()
    successes = f"{rate * len(SLATE):.0f}/{len(SLATE)}"
    alignment = scores["mean_terminal_alignment"].item()
    pref = scores["old_basin_pref"].item()
    say(
        f"{run.slug} (λ {run.objective.mix:g}): "
        f"success {successes}, old_basin_pref {pref:.3f}, alignment {alignment:.3f}"
    )
    for name in (run.checkpoint_file, run.policy_file):
        if results.is_vacant(name):
            say(f"{results.shown(name)} could not be made again: this machine trains to other weights.")
        else:
            say(f"Wrote {results.shown(name)}")
    return rate


def train(flags: Namespace) -> None:
    results = open_results(flags.out)
    device = resolve_device(flags.device)
    run = _run(flags, results)
    with in_process_session(results, run.key, device):
        _train_if_missing(results, run, device, flags)
    policy = stored_policy(results, run.slug)
    assert policy
    if policy.failure:
        raise UserError(f"{run.slug}: {policy.failure}; try a lower --lr")
    rate = _say_outcome(results, run, policy)
    if rate < flags.success_floor:
        raise UserError(
            f"the success rate {rate:.3f} is under --success-floor {flags.success_floor:g}; the files are written"
        )
