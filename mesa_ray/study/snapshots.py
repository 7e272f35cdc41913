"""Before a run: holding the snapshots that a study asks for against those that its policies have, or will."""

from collections.abc import Mapping

from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.shorter_runs import Shorter
from mesa_ray.pipeline.timeline import evenly_spaced, inherited
from mesa_ray.study.study import OwnMember, Study


def _expected(slug: str, updates: int, count: int, catalogue: Catalogue, shorter: Mapping[str, Shorter]) -> list[int]:
    if slug in catalogue.by_slug:
        return catalogue.by_slug[slug].snapshot_updates or []
    wanted = evenly_spaced(updates, count)
    if slug not in shorter:
        return wanted
    until, other = shorter[slug]
    kept = _expected(other, until, count, catalogue, shorter)
    return inherited(wanted, kept, until) + [update for update in wanted if update > until]


def check_named_snapshots(study: Study, catalogue: Catalogue, shorter: Mapping[str, Shorter]) -> None:
    for role, pair in study.named_pairs.items():
        for run, update in (member for member in pair if isinstance(member, OwnMember) and member.update):
            kept = _expected(run.slug, run.settings.updates, study.file.snapshots, catalogue, shorter)
            if update not in kept:
                allowed = ", ".join(map(str, sorted({*kept, run.settings.updates})))
                raise UserError(f"{study.path}: phase6.pairs.{role}: update is {update}; allowed: {allowed}")


def say_if_snapshots_differ(study: Study, catalogue: Catalogue) -> None:
    count = study.file.snapshots

    def lacks_some(run: Run) -> bool:
        policy = catalogue.by_slug.get(run.slug)
        if policy is None or policy.continued_from:
            return False
        return not set(evenly_spaced(run.settings.updates, count)) <= set(policy.snapshot_updates or ())

    if "snapshots" in study.file.model_fields_set and (lacking := sum(map(lacks_some, study.runs))):
        say(
            f"{lacking} finished policies keep the snapshots that they have. For {count} of each, choose another --out."
        )
