"""`explain`: every explaining experiment on one pair, or those that need no donor on one policy, and a page."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from mesa_ray.cli import plugins
from mesa_ray.cli.outputs import Summary, check_only_adds, pair_aspects
from mesa_ray.cli.pairs import GivenPair
from mesa_ray.cli.plugins import policy_of, results_of
from mesa_ray.errors import UserError
from mesa_ray.experiments.attribution.experiment import Attribution
from mesa_ray.experiments.explain.faithfulness import Faithfulness
from mesa_ray.experiments.explain.live_patch import LivePatch
from mesa_ray.experiments.explain.opening import Explanation
from mesa_ray.experiments.explain.single_edits import EDITS
from mesa_ray.experiments.explain.without_donor import WithoutDonor
from mesa_ray.experiments.explorer.pairs import PairExplorer, PairFields
from mesa_ray.experiments.glossary import Terms
from mesa_ray.experiments.trajectories import Trajectories
from mesa_ray.interpret.pair import choosing_and_testing
from mesa_ray.output import say
from mesa_ray.pipeline.bundled_notice import summary_contents, summary_opening
from mesa_ray.pipeline.experiment import Experiment
from mesa_ray.pipeline.jobs import read_jobs
from mesa_ray.pipeline.pair_sets import spans
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.pipeline.tables import experiment_files
from mesa_ray.pipeline.worker import PolicySource
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Part
from mesa_ray.store import names
from mesa_ray.store.formats import Files, Json
from mesa_ray.store.outputs import Document, Output, as_files, present_files
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.hardware import Hardware
from mesa_ray.study.pair_plan import complete_pair_sets
from mesa_ray.study.session import ray_session
from mesa_ray.study.tasks import Task
from mesa_ray.worlds.seeds import SLATE

_COMMAND = "explain"
_SUMMARY = Document(_COMMAND)
_PART = Part("What was found")


def _aspects(summary: Summary) -> Json:
    return pair_aspects(summary) | {
        "--policy": summary.get("policy", {}).get("sha256"),
        "--layer": summary.get("layer"),
        "--episodes": summary.get("choose_on"),
        "--test-episodes": summary.get("test_on"),
        "--seeds": summary.get("seeds"),
        "--min-gap": summary.get("min_gap"),
        **{f"--plugin (for {name})": True for name in summary.get("plugin_experiments", ())},
    }


def _check_folder(results: Results, experiments: Sequence[Experiment], about: Json) -> None:
    if results.records("study"):
        raise UserError(f"{results.location}: holds a study, whose report would be replaced; choose another --out")
    check_only_adds(results, _COMMAND, _SUMMARY.file_names[0], about, _aspects)
    outputs = [Output(names.PAGE)]
    for experiment in experiments:
        outputs += [*experiment.outputs, *(output for plot in experiment.plots for output in plot.outputs)]
    results.check_ours(present_files(results, outputs))


def _publish_tables(results: Results, files: Files, about: Json) -> list[str]:
    files = files | as_files(summary_contents(_SUMMARY, about))
    return list(results.publish(f"command/{_COMMAND}", fingerprint(about), files).files)


def _publish_page(results: Results, experiments: Sequence[Experiment], findings: Findings) -> None:
    from mesa_ray.report.build import build_report
    from mesa_ray.report.figures import draw_anew, orders_of

    contributions = [replace(experiment.contribution(findings), part=_PART) for experiment in (*experiments, Terms())]
    files, lines = build_report(contributions, findings, draw_anew(orders_of(contributions, findings)).values())
    results.publish(f"command/{_COMMAND}-page", fingerprint(findings.title), files)
    for line in lines:
        say(line)
    say(f"Report: {results.shown(names.PAGE)}")


def _explain_pair(
    flags: Namespace, results: Results, hardware: Hardware, choosing: list[int], testing: list[int]
) -> None:
    if set(testing) & set(SLATE):
        raise UserError(f"--test-episodes has some of {SLATE[0]}-{SLATE[-1]}, which choose the basis; allowed: others")
    given = GivenPair.of(flags)
    given.pair.episodes(flags.seeds, flags.min_gap)
    layer = given.pair.protected.layer_names[given.pair.protected.layer_index(flags.layer)]
    added = plugins.pair_experiments(flags)
    world = given.pair.world
    every = [
        Explanation(),
        PairFields(),
        Faithfulness(),
        LivePatch(),
        PairExplorer(),
        Trajectories(),
        WithoutDonor(),
        Attribution(),
    ]
    ours = [experiment for experiment in every if experiment.is_for(world)]
    experiments = [*ours, *added]
    episodes = {"choose_on": spans(choosing), "test_on": spans(testing)}
    about = given.about() | episodes | {"layer": layer, "seeds": flags.seeds, "min_gap": flags.min_gap}
    about["plugin_experiments"] = [experiment.name for experiment in added]
    with ray_session(results, hardware) as session:
        _check_folder(results, experiments, about)
        pair_set = replace(
            given.pair_set(given.source(results), flags), choose_on=spans(choosing), test_on=spans(testing)
        )
        plugins.check_pair_experiments_only_add(results, added, pair_set)
        complete_pair_sets(session, experiments, [pair_set])
        session.stop_ray()
        pairs = Pairs(results, pair_set)
        if pairs.problem:
            raise UserError(pairs.problem)
        files = as_files(pairs.description()) | experiment_files(ours, pairs)
        written = _publish_tables(results, files, about) + plugins.run_pair_experiments(session, added, pair_set)
        _publish_page(results, experiments, Findings(results, written, given.pair.name, world=world))


def _explain_policy(
    flags: Namespace, results: Results, hardware: Hardware, choosing: list[int], testing: list[int]
) -> None:
    if flags.pair or flags.protected or flags.collapsed:
        raise UserError("--policy does not go with --pair, --protected or --collapsed; allowed: one policy, or a pair")
    plugins.say_unused(plugins.registry_of(flags).plugins, "experiments on pairs, and only with a pair")
    policy = policy_of(flags, flags.policy)
    layer = policy.layer_names[policy.layer_index(flags.layer)]
    experiment = WithoutDonor()
    about = summary_opening(is_bundled=False) | {"policy": {"name": policy.name, "sha256": policy.digest()}}
    about |= {"layer": layer, "choose_on": spans(choosing), "test_on": spans(testing)}
    with ray_session(results, hardware) as session:
        _check_folder(results, [experiment], about)
        jobs = experiment.policy_jobs(PolicySource.kept(results, policy), layer, choosing, testing)
        session.complete([Task(job, experiment.activity) for job in jobs])
        session.stop_ray()
        rows = read_jobs(results, jobs)
        findings = Findings(
            results, _publish_tables(results, EDITS.files(rows), about), policy.name, world=policy.world
        )
        _publish_page(results, [experiment], findings)


def explain(flags: Namespace) -> None:
    hardware = Hardware(flags.device, flags.address, flags.cpus)
    hardware.check()
    results = results_of(flags)
    choosing, testing = choosing_and_testing(flags.episodes, flags.test_episodes, ("--episodes", "--test-episodes"))
    explain_it = _explain_policy if flags.policy else _explain_pair
    explain_it(flags, results, hardware, choosing, testing)
