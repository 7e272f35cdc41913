"""The zoo of a study: which policies it is about, and running what it lacks."""

from collections.abc import Sequence

from mesa_ray.stages.evaluate import Catalogue
from mesa_ray.stages.shards import missing_shards
from mesa_ray.stages.zoo import ZooJob, zoo_jobs
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.session import Session

PLAN_KEY = "plan/zoo"


def planned_jobs(results: Results, catalogue: Catalogue) -> list[ZooJob]:
    """For the policies that the zoo stage last saw, less those that have changed since."""
    plan = results.record(PLAN_KEY)
    seen = plan.about.get("policies", {}) if plan else {}
    policies = [*catalogue.evaluated, *catalogue.waiting]
    return zoo_jobs([policy for policy in policies if seen.get(policy["training_slug"]) == policy["weights_sha256"]])


def complete(session: Session, jobs: Sequence[ZooJob]) -> None:
    absent = missing_shards(session.results, (name for job in jobs for name in job.files))
    session.run_jobs("Probing the zoo", [job for job in jobs if absent.intersection(job.files)])


def publish_plan(results: Results, catalogue: Catalogue) -> None:
    results.publish(PLAN_KEY, fingerprint(catalogue.weights()), {}, {"policies": catalogue.weights()})


def run_zoo(session: Session, catalogue: Catalogue) -> None:
    jobs = zoo_jobs(catalogue.evaluated)
    if jobs and not session.results.current(PLAN_KEY, fingerprint(catalogue.weights())):
        complete(session, jobs)
        publish_plan(session.results, catalogue)
