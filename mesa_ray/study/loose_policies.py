"""Keeping the tables in step with the policy files that lie in a results folder outside any study.

Each is tabled from a copy in the folder's state, under a slug that no study uses. The user's files are only read.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.evaluation import evaluation_files, evaluation_key
from mesa_ray.pipeline.imports import import_inputs
from mesa_ray.pipeline.policies import PolicyRecord, policy_key, policy_of
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.studies import FOUND_STUDY, StudyRecord, stored_studies, study_key
from mesa_ray.policy.files import policy_json
from mesa_ray.report.text import some_of
from mesa_ray.store import names
from mesa_ray.store.earlier import shelve
from mesa_ray.store.folder import STATE
from mesa_ray.store.formats import plain
from mesa_ray.store.results import Results
from mesa_ray.study.loose_cells import Claim, Place, claims_of, settle, taken_by
from mesa_ray.study.loose_files import find_loose
from mesa_ray.study.loose_metadata import definitions, describe
from mesa_ray.training.objectives import Ingredients

_COPIES = f"{STATE}/found/"


def is_found(policy: PolicyRecord) -> bool:
    return policy.policy_file.startswith(_COPIES)


def check_has_loose_policies(results: Results, own: Ingredients) -> None:
    """For a folder with no study, before anything is written into it."""
    claims, left_out = _survey(results, own)
    if not claims:
        _say_left_out(left_out)
        raise UserError(
            f"{results.location}: holds no mesa-ray study, and no policy that can be tabled; allowed: the --out folder "
            "of a `mesa-ray run`, or one with the files of `mesa-ray train`"
        )


def take_in_loose(results: Results, own: Ingredients) -> None:
    """Afterwards the found policies are those of the files as they are now."""
    claims, left_out = _survey(results, own)
    weights = {_slug(claim): claim.digest for claim in claims}
    for policy in _found(results):
        if weights.get(policy.training_slug) != policy.weights_sha256:
            _withdraw(results, policy, f"{policy.recipe['from']} is gone, has changed or is left out")
    tabled = {(policy.cell_name, policy.seed): policy for policy in _of_studies(results)}
    # First stages go first, so that no record ever names one that is not there.
    for claim in sorted(claims, key=lambda claim: claim.first_stage is not None):
        tabled[claim.place] = _publish(results, claim, _first_stage_slug(claim, tabled))
    if claims or results.record(study_key(FOUND_STUDY)):
        _record_study(results, left_out)
    _say_tabled([tabled[claim.place] for claim in claims])
    _say_left_out(left_out)


def give_way(results: Results, arriving: Iterable[Run]) -> None:
    """A study's own policy takes the cell and seed of one that was found."""
    slugs = {(run.cell_name, run.seed): run.slug for run in arriving}
    for policy in _found(results):
        if slug := slugs.get((policy.cell_name, policy.seed)):
            _withdraw(results, policy, taken_by(slug))
            studies = [study for study in stored_studies(results) if study.name == FOUND_STUDY]
            before = [line for study in studies for line in study.as_written["left_out"]]
            _record_study(results, [*before, f"{policy.recipe['from']}: {taken_by(slug)}"])


def _found(results: Results) -> list[PolicyRecord]:
    """With those whose copy was being written when a report was stopped."""
    return [policy for policy in map(policy_of, results.records("policy")) if policy and is_found(policy)]


def _of_studies(results: Results) -> list[PolicyRecord]:
    catalogue = Catalogue.read(results)
    return [policy for policy in (*catalogue.trained, *catalogue.failed) if not is_found(policy)]


def _survey(results: Results, own: Ingredients) -> tuple[list[Claim], list[str]]:
    """The policies to table, and a line for each file that is left out."""
    loose, left_out = find_loose(results)
    of_studies = _of_studies(results)
    brought = {policy.weights_sha256: policy.training_slug for policy in of_studies if policy.origin == "imported"}
    described = []
    unusable = []
    for twins in loose:
        try:
            for file in twins.files:
                if slug := brought.get(file.policy.digest()):
                    raise UserError(f"a study brings these weights, which count once, as {slug}")
            described.append(describe(twins, own))
        except UserError as error:
            left_out.append(f"{twins.name}: {error}")
            unusable.append(twins)
    claims, without_cell = claims_of(described, unusable)
    claims, without_place = settle(claims, of_studies)
    left_out += without_cell + without_place
    free = []
    for claim in claims:
        policy = _record(claim, None)
        try:
            results.check_ours(evaluation_files(policy), evaluation_key(policy))
            free.append(claim)
        except UserError:
            folder = f"{policy.cell_name}/seed_{policy.seed}"
            left_out.append(f"{claim.name}: its evaluation would replace files of yours in {folder}/; move them away")
    return free, sorted(left_out)


def _slug(claim: Claim) -> str:
    return f"found_{Run.of_cell(claim.cell, claim.described.seed).slug}"


def _first_stage_slug(claim: Claim, tabled: Mapping[Place, PolicyRecord]) -> str | None:
    """None unless the tables hold the very weights that it went on from."""
    if claim.first_stage is None:
        return None
    policy = tabled.get(claim.first_stage.place)
    return policy.training_slug if policy and policy.weights_sha256 == claim.first_stage.digest else None


def _record(claim: Claim, pretrain_slug: str | None) -> PolicyRecord:
    slug = _slug(claim)
    recipe = {
        "origin": "imported",
        "from": claim.name,
        "trusted": [*claim.described.trusted, *claim.trusted],
        **claim.cell.objective.own_parts,
        **definitions(claim.cell.objective),
    }
    return replace(
        Run.of_cell(claim.cell, claim.described.seed).planned_policy(),
        training_slug=slug,
        policy_file=f"{_COPIES}{slug}.policy.json",
        recipe=recipe,
        weights_sha256=claim.digest,
        pretrain_slug=pretrain_slug,
        source_checkpoint=None,
    )


def _inputs(policy: PolicyRecord) -> str:
    """As for a brought policy, which is what `repair` takes it for."""
    return import_inputs(policy.weights_sha256, policy.pretrain_slug is not None)


def _publish(results: Results, claim: Claim, pretrain_slug: str | None) -> PolicyRecord:
    policy = _record(claim, pretrain_slug)
    key = policy_key(policy.training_slug)
    about = plain(policy.to_json())
    record = results.current(key, _inputs(policy))
    if not record or record.about != about:
        copy = policy_json(claim.policy, {"variant": claim.cell.variant, "tier": policy.tier}, policy.recipe)
        results.remove(policy.policy_file)  # A copy that is cut off would pass for a file of the user's.
        results.publish(key, _inputs(policy), {policy.policy_file: copy}, about)
    return policy


def _withdraw(results: Results, policy: PolicyRecord, reason: str) -> None:
    """Our copy may be the last of these weights, so it is kept."""
    slug = policy.training_slug
    say(f"{slug} moves to {results.shown(names.EARLIER)}: {reason}.")
    for later in _found(results):
        record = results.record(policy_key(later.training_slug))
        if record and later.pretrain_slug == slug:
            alone = replace(later, pretrain_slug=None)
            results.adopt(record.key, _inputs(alone), record.hashes, alone.to_json())
    if evaluation := results.record(evaluation_key(policy)):
        shelve(results, evaluation, reason, evaluation_files(policy))
    if record := results.record(policy_key(slug)):
        shelve(results, record, reason, within=_COPIES)


def _record_study(results: Results, left_out: list[str]) -> None:
    """It gives the report its title, and the manifest the files that are left out."""
    imported = {policy.training_slug: policy.weights_sha256 for policy in _found(results)}
    study = StudyRecord(
        FOUND_STUDY, seeds=[], cells=[], imported=imported, compare=[], as_written={"left_out": left_out}
    )
    study.publish(results)


def _say_tabled(policies: Sequence[PolicyRecord]) -> None:
    trusting = defaultdict(list)
    for policy in policies:
        name = policy.recipe["from"]
        say(f"Found {name}: {policy.policy_label}, {policy.tier}, seed {policy.seed} ({policy.condition})")
        for sentence in policy.recipe["trusted"]:
            trusting[sentence].append(name.rpartition("/")[2])
    for sentence, files in trusting.items():
        say(f"On trust for {some_of(files)}. {sentence}")


def _say_left_out(lines: Iterable[str]) -> None:
    for line in lines:
        say(f"Left out {line}")
