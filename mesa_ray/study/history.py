"""The studies that have run in a results folder. A study is known by its name."""

from typing import Any

from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.study import Study


def study_key(name: str) -> str:
    return f"study/{fingerprint(name)}"


def studies(results: Results) -> list[dict[str, Any]]:
    return [record.about for record in results.records("study") if record.about]


def publish_study(results: Results, resolved: dict[str, Any]) -> None:
    if not results.current(key := study_key(resolved["name"]), fingerprint(resolved)):
        results.publish(key, fingerprint(resolved), {}, resolved)


def record_study(results: Results, study: Study) -> None:
    """Comparisons accumulate as policies do, so a run at another precision or setting keeps the earlier rows."""
    resolved = study.resolved()
    earlier = results.record(study_key(study.name))
    asked = [(question["a"], question["b"]) for question in resolved["compare"]]
    before = earlier.about.get("compare", []) if earlier else []
    questions = [question for question in before if (question["a"], question["b"]) not in asked] + resolved["compare"]
    publish_study(results, resolved | {"compare": sorted(questions, key=lambda question: _place(question, before))})


def _place(question: dict[str, Any], before: list[dict[str, Any]]) -> int:
    """Rows keep their order from run to run."""
    return before.index(question) if question in before else len(before)


def dropped_imports(results: Results, study: Study) -> list[str]:
    """The slugs of the policies that this study brought before, and that no study brings now.

    One that was brought under the wrong cell or seed must not stay in the tables once that is corrected.
    """
    listed = {earlier["name"]: set(earlier["imported"]) for earlier in studies(results)}
    before = listed.pop(study.name, set())
    return sorted(before.difference({entry.run.slug for entry in study.imports}, *listed.values()))
