"""What a study changes in the record that an earlier run of it left."""

from dataclasses import replace

from mesa_ray.pipeline.studies import Comparison, stored_studies
from mesa_ray.store.results import Results
from mesa_ray.study.study import Study


def record_study(results: Results, study: Study) -> None:
    """Comparisons accumulate as policies do, so a run at another precision or setting keeps the earlier rows."""
    before = [comparison for old in stored_studies(results) if old.name == study.name for comparison in old.compare]
    asked_sides = [(comparison.a, comparison.b) for comparison in study.comparisons]
    kept = [comparison for comparison in before if (comparison.a, comparison.b) not in asked_sides]

    def place(comparison: Comparison) -> int:
        """Rows keep their order from run to run."""
        return before.index(comparison) if comparison in before else len(before)

    replace(study.record(), compare=sorted(kept + study.comparisons, key=place)).publish(results)


def dropped_imports(results: Results, study: Study) -> list[str]:
    """The slugs of the policies that this study brought before, and that no study brings now.

    One that was brought under the wrong cell or seed must not stay in the tables once that is corrected.
    """
    brought = {earlier.name: set(earlier.imported) for earlier in stored_studies(results)}
    before = brought.pop(study.name, set())
    return sorted(before.difference({entry.run.slug for entry in study.imports}, *brought.values()))
