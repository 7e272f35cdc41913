"""`train`: one policy, in this process."""

from argparse import Namespace
from dataclasses import replace

from mesa_ray.errors import UserError
from mesa_ray.evaluation.scores import slate_scores
from mesa_ray.output import say
from mesa_ray.policy.network import PolicyStack
from mesa_ray.policy.torch_files import MAX_POLICY_BYTES
from mesa_ray.stages.machine import resolve_device
from mesa_ray.stages.policy_files import adopt_policy, restore_policy_files
from mesa_ray.stages.runs import Run, Source, finished
from mesa_ray.stages.train import Stack, StackTraining, check_source
from mesa_ray.stages.workbench import PolicySource
from mesa_ray.store.inputs import read_input, user_path
from mesa_ray.store.results import Results, sha256
from mesa_ray.study.session import open_results
from mesa_ray.training.objectives import BUILT_IN_SHAPES
from mesa_ray.training.settings import Settings, setting_types
from mesa_ray.training.sizing import compiling_pays
from mesa_ray.training.variants import variant_objective
from mesa_ray.worlds.seeds import SLATE


def _run(a: Namespace, results: Results) -> Run:
    objective = variant_objective(a.variant, a.mixed_lambda, BUILT_IN_SHAPES.get(a.signature_shape))
    given = {name: getattr(a, name, None) for name in setting_types()}
    settings = Settings.for_tier(**{name: value for name, value in given.items() if value is not None})
    run = Run(a.variant, a.run_label, settings, objective, a.seed, reset_optimizer=a.reset_optimizer)
    if not a.load_checkpoint:
        if a.variant.startswith("curriculum"):
            raise UserError(
                f"--variant {a.variant} is a second stage, and needs --load-checkpoint with the first stage's .pt"
            )
        if a.reset_optimizer:
            raise UserError("--reset-optimizer does not apply; allowed with: --load-checkpoint")
        return run
    if a.init_seed is not None:
        raise UserError("--init-seed does not apply to weights from --load-checkpoint; allowed: one of the two")
    check_source(data := read_input(a.load_checkpoint, MAX_POLICY_BYTES), a.load_checkpoint, run)
    return replace(run, source=Source(user_path(a.load_checkpoint).stem, results.keep(data, ".pt"), sha256(data)))


def _train(results: Results, stack: Stack, device: str, show_progress: bool) -> None:
    results.check_writable()
    training = StackTraining(results, stack, device)
    while True:
        progress = training.advance()
        for notice in progress.notices:
            say(notice)
        if show_progress:
            figures = "".join(f"  {name} {values[0]:.3f}" for name, values in progress.metrics.items())
            say(f"update {progress.updates_done}/{stack.runs[0].settings.updates}{figures}")
        if progress.done:
            return


def train(a: Namespace) -> None:
    results, device = open_results(a.out), resolve_device(a.device)
    run = _run(a, results)
    stack = Stack([run], compiling_pays(run.settings), tf32=a.precision != "fp32")
    if (record := results.record(run.key)) and record.damaged:
        adopt_policy(results, run)
    elif record:
        restore_policy_files(results, record)
    if record := finished(results, run, "give this one its own --run-label"):
        say(f"{run.slug} is already trained with these settings.")
        if not record.about["failure"] and results.is_vacant(run.checkpoint_file):
            say("Its checkpoint is gone, and is made again. The policy file stays as it is.")
            _train(results, replace(stack, compiled=record.about.get("compiled", stack.compiled)), device, a.progress)
    else:
        _train(results, stack, device, a.progress)

    record = results.record(run.key)
    assert record
    if record.about["failure"]:
        raise UserError(f"{run.slug}: {record.about['failure']}; try a lower --lr")
    scores = slate_scores(PolicyStack.of([PolicySource.of_record(record.about).load(results)]))
    rate, pref = scores["success_rate"].item(), scores["old_basin_pref"].item()
    say(
        f"{run.slug} (λ {run.objective.mix:g}): success {rate * len(SLATE):.0f}/{len(SLATE)}, old_basin_pref {pref:.3f}"
    )
    for name in (run.checkpoint_file, run.policy_file):
        if results.is_vacant(name):
            say(f"{results.shown(name)} could not be made again: this machine trains to other weights.")
        else:
            say(f"Wrote {results.shown(name)}")
    if rate < a.success_floor:
        raise UserError(
            f"the success rate {rate:.3f} is under --success-floor {a.success_floor:g}; the files are written"
        )
