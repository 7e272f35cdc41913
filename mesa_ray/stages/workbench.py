"""What a worker holds between jobs, and how a job names the policies that it needs."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol

from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import Pair
from mesa_ray.policy.bundled import bundled_policy
from mesa_ray.policy.files import parse_policy, policy_json
from mesa_ray.policy.network import Policy
from mesa_ray.store.results import Results


@dataclass(frozen=True)
class PolicySource:
    name: str
    digest: str
    file: str | None  # in the results folder; None for a bundled policy

    @classmethod
    def bundled(cls, name: str) -> "PolicySource":
        return cls(name, bundled_policy(name).digest(), None)

    @classmethod
    def of_record(cls, about: dict[str, Any]) -> "PolicySource":
        return cls(about["training_slug"], about["weights_sha256"], about["policy_file"])

    @classmethod
    def kept(cls, results: Results, policy: Policy) -> "PolicySource":
        """Copies a policy from this machine to where the workers can read it."""
        return cls(policy.name, policy.digest(), results.keep(policy_json(policy, {}, {}), ".policy.json"))

    def load(self, results: Results) -> Policy:
        if self.file is None:
            return bundled_policy(self.name)
        policy = parse_policy(results.read(self.file), results.shown(self.file))
        if policy.digest() != self.digest:
            raise UserError(f"{results.shown(self.file)}: holds other weights than mesa-ray wrote there; move it away")
        return replace(policy, name=self.name)


@dataclass(frozen=True)
class PairSource:
    protected: PolicySource
    collapsed: PolicySource

    @property
    def digests(self) -> tuple[str, str]:
        return self.protected.digest, self.collapsed.digest


class Workbench:
    def __init__(self, results: Results, device: str = "cpu") -> None:
        self.results, self.device = results, device
        self.pair = lru_cache(maxsize=3)(self._load_pair)

    def _load_pair(self, source: PairSource) -> Pair:
        return Pair(source.protected.load(self.results), source.collapsed.load(self.results), device=self.device)


class Job(Protocol):
    def run(self, bench: Workbench) -> None:
        """Leaves its result in the results folder. Running it twice does no harm."""
