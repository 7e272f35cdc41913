"""Bringing a policy that already exists into a study, in the place of one that it would have trained."""

from dataclasses import dataclass, replace

from mesa_ray.errors import UserError
from mesa_ray.pipeline.evaluation import evaluation_files, evaluation_key
from mesa_ray.pipeline.policies import policy_key, policy_of
from mesa_ray.pipeline.runs import Run
from mesa_ray.policy.files import policy_json
from mesa_ray.policy.network import Policy
from mesa_ray.store import names
from mesa_ray.store.earlier import shelve
from mesa_ray.store.results import Results, fingerprint


def import_inputs(digest: str, has_pretrain: bool) -> str:
    return fingerprint(digest, has_pretrain)


@dataclass(frozen=True)
class Import:
    run: Run
    policy: Policy
    has_pretrain: bool = False

    @property
    def inputs(self) -> str:
        return import_inputs(self.policy.digest(), self.has_pretrain)

    def is_missing(self, results: Results) -> bool:
        """Refuses if it would replace a policy that was trained here, or a file that is not ours."""
        if results.current(self.run.key, self.inputs):
            return False
        record = results.record(self.run.key)
        in_its_place = policy_of(record)
        if record and record.inputs and in_its_place and in_its_place.origin == "trained":
            raise UserError(
                f"{results.shown(self.run.policy_file)}: this cell and seed were trained here, so {self.policy.name} "
                "cannot take their place; give it another seed or choose another --out"
            )
        results.check_ours([self.run.policy_file], self.run.key)
        return True

    def publish(self, results: Results) -> None:
        run = self.run
        recipe = {"origin": "imported", "from": self.policy.name}
        imported = replace(
            run.planned_policy(),
            recipe=recipe,
            weights_sha256=self.policy.digest(),
            pretrain_slug=run.source.slug if run.source and self.has_pretrain else None,
            source_checkpoint=None,
        )
        copy = policy_json(self.policy, {"variant": run.variant, "tier": run.settings.tier}, recipe)
        results.publish(run.key, self.inputs, {run.policy_file: copy}, imported.to_json())


def withdraw(results: Results, slug: str) -> None:
    """Moves our copy of a brought policy, which may be the last, and its evaluation out of the report."""
    record = results.record(policy_key(slug))
    policy = policy_of(record)
    if not record or not policy or policy.origin != "imported":
        return
    reason = f"no study brings {slug} any longer"
    if evaluation := results.record(evaluation_key(policy)):
        shelve(results, evaluation, reason, evaluation_files(policy))
    shelve(results, record, reason, within=f"{names.TRAINING}/policies/")
