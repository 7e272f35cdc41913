"""Giving each loose policy its cell, and deciding which policy has a cell and seed that several claim."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mesa_ray.errors import UserError
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.policy.network import Policy
from mesa_ray.study.loose_files import Twins
from mesa_ray.study.loose_metadata import Described
from mesa_ray.training.cells import Cell, CurriculumStage
from mesa_ray.training.variants import CURRICULA

Place = tuple[str, int]  # a cell's name and a training seed


@dataclass(frozen=True, eq=False)
class Claim:
    described: Described
    cell: Cell
    first_stage: "Claim | None" = None
    trusted: tuple[str, ...] = ()  # beyond what its description has

    @property
    def name(self) -> str:
        return self.described.twins.name

    @property
    def place(self) -> Place:
        return self.cell.name, self.described.seed

    @cached_property
    def policy(self) -> Policy:
        """Scored against its cell's basin."""
        policy = self.described.twins.policy
        return replace(policy, world=replace(policy.world, **self.cell.settings.world.scoring_parameters))

    @cached_property
    def digest(self) -> str:
        return self.policy.digest()


def claims_of(policies: Sequence[Described], unusable: Sequence[Twins]) -> tuple[list[Claim], list[str]]:
    """The claims, and a line for each policy that fits no cell."""
    curricula = []
    left_out = []
    for policy in policies:
        if policy.start:
            try:
                curricula.append(_curriculum(policy, policies, unusable))
            except UserError as error:
                left_out.append(f"{policy.twins.name}: {error}")
    first_stages = {
        (claim.first_stage.name, claim.first_stage.place): claim.first_stage for claim in curricula if claim.first_stage
    }
    went_on = {claim.described for claim in first_stages.values()}
    alone = [Claim(policy, Cell.single(policy.settings, policy.objective)) for policy in policies if not policy.start]
    # A first stage is also a result of its own if it had the full budget, or that of other results.
    conditions = {claim.cell.condition for claim in alone if claim.described not in went_on}
    whole = [
        claim
        for claim in alone
        if claim.cell.condition in conditions or "updates" not in claim.cell.settings.departures()
    ]
    return [*whole, *first_stages.values(), *curricula], left_out


def _observations_before(second: Described) -> int | None:
    """A stage counts its first observations, and then those of each step."""
    settings = second.settings
    if second.observations is None:
        return None
    return second.observations - settings.batch_envs - settings.updates * settings.samples


def _first_stage(second: Described, policies: Sequence[Described]) -> Described | None:
    start = second.start
    assert start
    if start.identity:
        found = [policy for policy in policies if start.identity in policy.identities]
    else:
        before = _observations_before(second)
        named = [policy for policy in policies if policy.twins.policy.name == start.stem and policy is not second]
        found = [policy for policy in named if before is None or policy.observations in (before, None)]
    is_one_policy = len({policy.twins.policy.digest() for policy in found}) == 1
    return found[0] if is_one_policy else None


def _lost_first_stage(second: Described, unusable: Sequence[Twins]) -> CurriculumStage:
    """Its objective by the variant, and its length by the count of observations."""
    assert second.start
    for twins in unusable:
        if twins.checkpoint and twins.policy.name == second.start.stem:
            raise UserError(f"goes on from {twins.name}, which is left out")
    objectives = CURRICULA.get(second.variant.removeprefix("curriculum_"))
    before = _observations_before(second) or 0
    updates, rest = divmod(before - second.settings.batch_envs, second.settings.samples)
    if not objectives or updates < 1 or rest:
        raise UserError("goes on from a checkpoint that was not found, so its first stage is unknown")
    return CurriculumStage(objectives[0], updates)


def _found_first_stage(first: Described, second: Described) -> CurriculumStage:
    theirs = first.settings.flat() | {"seed": first.seed}
    ours = second.settings.flat() | {"seed": second.seed}
    differing = [name for name in ours if name != "updates" and theirs[name] != ours[name]]
    if differing:
        raise UserError(f"has another {differing[0]} than its first stage, {first.twins.name}; allowed: the same")
    if first.start:
        raise UserError(f"goes on from {first.twins.name}, itself a later stage; allowed: two stages")
    return CurriculumStage(first.objective, first.settings.updates)


def _curriculum(second: Described, policies: Sequence[Described], unusable: Sequence[Twins]) -> Claim:
    assert second.start
    first = _first_stage(second, policies)
    before = _found_first_stage(first, second) if first else _lost_first_stage(second, unusable)
    after = CurriculumStage(second.objective, second.settings.updates)
    name = next((name for name, pair in CURRICULA.items() if pair == (before.objective, after.objective)), None)
    if name is None:
        raise UserError(f"its two stages' objectives make no known curriculum; allowed: {', '.join(CURRICULA)}")
    total = before.updates + after.updates
    if before.updates != total // 2:  # The built-in name stands for two halves.
        name += f"_{before.updates}_{after.updates}"
    cell = Cell(second.settings.changed(updates=total), (before, after), name, second.start.reset_optimizer)
    assert cell.before
    if first is None:
        note = (
            "The checkpoint that it went on from was not found, so its first stage is taken to be as its variant says, "
            "with the same seed and settings."
        )
        return Claim(second, cell, trusted=(note,))
    trusted = () if second.start.identity else ("Its first stage is taken to be the file of the name that it records.",)
    return Claim(second, cell, Claim(first, cell.before), trusted)


def settle(claims: Sequence[Claim], of_studies: Sequence[PolicyRecord]) -> tuple[list[Claim], list[str]]:
    """The claims that hold, and a line for each of the others."""
    taken = {(policy.cell_name, policy.seed): policy for policy in of_studies}
    by_place: dict[Place, list[Claim]] = defaultdict(list)
    for claim in claims:
        by_place[claim.place].append(claim)
    held = []
    left_out = []
    for place, rivals in by_place.items():
        first, *others = rivals
        if place in taken:
            left_out += [f"{claim.name}: {taken_by(taken[place].training_slug)}" for claim in rivals]
        elif all(claim.digest == first.digest for claim in others):
            held.append(first)
            left_out += [f"{claim.name}: has the same weights as {first.name}, which counts once" for claim in others]
        else:  # Picking one would be picking a result.
            for claim in rivals:
                rival = next(other for other in rivals if other.digest != claim.digest)
                left_out.append(
                    f"{claim.name}: {rival.name} is also seed {place[1]} of {place[0]}, with other weights; "
                    "move one out of this folder"
                )
    return held, left_out


def taken_by(slug: str) -> str:
    return f"its cell and seed go to a study's policy, {slug}"
