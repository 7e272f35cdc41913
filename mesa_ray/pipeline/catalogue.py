"""Every policy that a study's grids put in the results folder, whichever study that was."""

from dataclasses import dataclass, replace
from functools import cached_property

from mesa_ray.pipeline.evaluation import stored_scores
from mesa_ray.pipeline.policies import PolicyRecord, policy_of
from mesa_ray.store.results import Results
from mesa_ray.training.cells import SEARCH
from mesa_ray.training.conditions import pays_for_basin
from mesa_ray.training.variants import CURRICULA


@dataclass(frozen=True)
class Catalogue:
    trained: list[PolicyRecord]  # or brought
    failed: list[PolicyRecord]

    @classmethod
    def read(cls, results: Results) -> "Catalogue":
        with results.listed():
            policies = []
            for record in results.records("policy"):
                policy = policy_of(record)
                if record.inputs and policy and policy.cell_name and policy.axis != SEARCH:
                    policies.append(replace(policy, files=record.hashes))
            trained = [policy for policy in policies if not policy.failure]
            scores = stored_scores(results, trained)
        trained = [replace(policy, scores=scores.get(policy.training_slug)) for policy in trained]
        return cls(_without_lost_first_stages(trained), [policy for policy in policies if policy.failure])

    @property
    def evaluated(self) -> list[PolicyRecord]:
        return [policy for policy in self.trained if policy.scores]

    @property
    def waiting(self) -> list[PolicyRecord]:
        """For their evaluation."""
        return [policy for policy in self.trained if not policy.scores]

    @cached_property
    def by_slug(self) -> dict[str, PolicyRecord]:
        return {policy.training_slug: policy for policy in self.trained}

    @property
    def trained_weights(self) -> dict[str, str]:
        """Each policy's hash, by slug."""
        return {policy.training_slug: policy.weights_sha256 for policy in self.trained}

    @property
    def evaluated_weights(self) -> dict[str, str]:
        return {policy.training_slug: policy.weights_sha256 for policy in self.evaluated}

    def met_basin(self, policy: PolicyRecord) -> bool:
        """Whether the false basin paid it in some stage of its training."""
        if policy.is_paid_by_basin:
            return True
        # A brought policy may come without its first stage, and each built-in curriculum has the task reward.
        if policy.curriculum_order in CURRICULA and pays_for_basin(policy.stage_keys):
            return True
        before = self.by_slug.get(policy.pretrain_slug or "")
        return before is not None and self.met_basin(before)


def _without_lost_first_stages(policies: list[PolicyRecord]) -> list[PolicyRecord]:
    """A first stage that was deleted and trained again to other weights is not what its next stage came from."""
    by_slug = {policy.training_slug: policy for policy in policies}

    def is_lost(policy: PolicyRecord) -> bool:
        before = by_slug.get(policy.pretrain_slug or "")
        if before is None:
            return False
        came_from = policy.source_sha256 or before.first_sha256
        return came_from not in (None, before.weights_sha256)

    return [replace(policy, pretrain_slug=None) if is_lost(policy) else policy for policy in policies]
