"""`status`. It only reads, and takes no lock, so it can look at a folder during a run."""

from argparse import Namespace
from collections import Counter, defaultdict

from mesa_ray.output import say
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.searches import stored_searches
from mesa_ray.pipeline.studies import StudyRecord, stored_studies
from mesa_ray.pipeline.tables import PAIR_TABLES
from mesa_ray.report.text import counted, some_of
from mesa_ray.store import names
from mesa_ray.store.results import Results
from mesa_ray.study.activity import Activity, policy_name, read_activity
from mesa_ray.study.opened import existing_results
from mesa_ray.study.pair_plan import PLAN_KEY, Plan
from mesa_ray.study.reporting import REPORT_KEY
from mesa_ray.training.conditions import condition_of, condition_suffix

_MOST_LINES = 12


def _asked_for(study: StudyRecord) -> set[str]:
    cells = [cell["policy_id"] + condition_suffix(cell["condition"]) for cell in study.cells]
    return {policy_name(cell, seed) for cell in cells for seed in study.seeds}


def _say_run(activity: Activity | None) -> None:
    if activity and activity.is_running:
        share = "" if activity.share_done is None else f", {activity.share_done:.0%} done"
        say(f"Running on {activity.host}, as process {activity.pid}: {activity.doing}{share}.")
    elif activity and not activity.has_ended:
        say(f"Nothing is running. The last run was cut off at: {activity.doing}. The same command resumes it.")
    else:
        say("Nothing is running.")


def _say_grouped(what: str, details: dict[str, str]) -> None:
    """A line for the policies that share a detail."""
    by_detail = defaultdict(list)
    for name, detail in details.items():
        by_detail[detail].append(name)
    for detail, policies in list(by_detail.items())[:_MOST_LINES]:
        say(f"  {what}: {some_of(policies, 2)}: {detail}")
    if len(by_detail) > _MOST_LINES:
        say(f"  {what}: more, in {len(by_detail) - _MOST_LINES} other groups")


def _has_files(results: Results, policy: PolicyRecord) -> bool:
    """With both gone, it is trained again."""
    return not all(results.is_vacant(name) for name in (policy.policy_file, policy.checkpoint_file) if name)


def _say_policies(results: Results, catalogue: Catalogue, activity: Activity | None) -> bool:
    """Gives whether any are still to come."""
    done = {policy_name(policy.cell_name, policy.seed) for policy in catalogue.trained if _has_files(results, policy)}
    failed = {policy_name(policy.cell_name, policy.seed): str(policy.failure) for policy in catalogue.failed}
    failed |= {name: reason for name, reason in (activity.crashed if activity else {}).items() if name not in done}
    running = activity.training if activity and activity.is_running else {}
    running = {name: updates for name, updates in running.items() if name not in done}
    states = dict.fromkeys(running, "running") | dict.fromkeys(failed, "failed") | dict.fromkeys(done, "done")
    to_come = 0
    for study in stored_studies(results):
        counts = Counter(states.get(name, "left") for name in _asked_for(study))
        to_come += counts["running"] + counts["left"]
        if counts:
            tally = ", ".join(f"{counts[state]} {state}" for state in ("done", "running", "failed", "left"))
            say(f"{study.name}: {counted(counts.total(), 'policy', 'policies')}: {tally}.")
    _say_grouped("running", {name: f"update {update} of {total}" for name, (update, total) in running.items()})
    _say_grouped("failed", failed)
    own = [policy for policy in catalogue.trained if not policy.is_pretrain]
    if own:
        evaluated = sum(policy.scores is not None for policy in own)
        say(f"Evaluation: {evaluated} done, {len(own) - evaluated} left, of the policies that are trained.")
    return to_come > 0 or bool(catalogue.waiting)


def _say_searches(results: Results) -> None:
    for search in stored_searches(results):
        spent = f"{search.n_policies} policies of a budget of {search.budget}"
        which = f"{search.over} from {search.range[0]:g} to {search.range[1]:g} ({condition_of(search.at)})"
        say(f"Search over {which}: {search.ending or 'unfinished'}, after {spent}; {search.n_failed} failed.")


def _say_pairs(results: Results, catalogue: Catalogue) -> None:
    if not results.record(PLAN_KEY):
        say("Phase 6: not done.")
        return
    plan = Plan.read(results)
    records = [results.record(f"{PAIR_TABLES}/{pair_set.name}") for pair_set in plan.pair_sets]
    done = sum(bool(record and results.intact(record)) for record in records)
    unseen = len(catalogue.evaluated_weights.items() - plan.policies.items())
    lagging = f" It has not seen {unseen} of the policies." if unseen else ""
    say(f"Phase 6: {counted(done, 'set')} of pairs done, {len(records) - done} left.{lagging}")


def status(flags: Namespace) -> None:
    results = existing_results(flags.out)
    activity = read_activity(results)
    catalogue = Catalogue.read(results)
    _say_run(activity)
    is_unfinished = _say_policies(results, catalogue, activity)
    _say_searches(results)
    _say_pairs(results, catalogue)
    report = results.record(REPORT_KEY)
    if not report or not results.exists(names.PAGE):
        say("Report: not written.")
    elif is_unfinished or (activity and not activity.has_ended):
        say(f"Report: {results.shown(names.PAGE)}, which may lack what is not finished.")
    else:
        say(f"Report: {results.shown(names.PAGE)}")
