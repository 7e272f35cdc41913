"""The optional stages on a folder's policies: which policies each has seen, and running what it lacks."""

from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.population import Population
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.registry import Registry
from mesa_ray.study.session import Session


def plan_key(stage: str) -> str:
    return f"plan/{stage}"


def seen_policies(results: Results, stage: str, catalogue: Catalogue) -> list[PolicyRecord]:
    """Those that the stage last saw, less those that have changed since."""
    plan = results.record(plan_key(stage))
    seen = plan.about.get("policies", {}) if plan else {}
    return [policy for policy in catalogue.trained if seen.get(policy.training_slug) == policy.weights_sha256]


def publish_plan(results: Results, stage: str, weights: dict[str, str]) -> None:
    results.publish(plan_key(stage), fingerprint(weights), {}, {"policies": weights})


def run_stage(session: Session, registry: Registry, stage: str, catalogue: Catalogue) -> None:
    results = session.results
    population = Population(results, catalogue.evaluated, [])
    weights = catalogue.evaluated_weights
    if population.policies and not results.current(plan_key(stage), fingerprint(weights)):
        session.complete_experiments(registry.of_stage(stage), [population])
        publish_plan(results, stage, weights)
