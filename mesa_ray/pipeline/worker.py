"""What a worker holds between jobs, and how a job names the policies that it needs."""

from dataclasses import dataclass, replace

from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import Pair
from mesa_ray.policy.bundled import bundled_policy
from mesa_ray.policy.files import parse_policy, policy_json
from mesa_ray.policy.network import Policy
from mesa_ray.store.results import Results
from mesa_ray.worlds.known import Worlds

_PAIRS_KEPT = 3


def worlds_of(results: Results) -> Worlds:
    return Worlds(results.own_worlds)


@dataclass(frozen=True)
class PolicySource:
    """Where any worker can get a policy."""

    name: str
    digest: str
    file: str | None  # in the results folder; None for a bundled policy

    @classmethod
    def bundled(cls, name: str) -> "PolicySource":
        return cls(name, bundled_policy(name).digest(), None)

    @classmethod
    def kept(cls, results: Results, policy: Policy) -> "PolicySource":
        """Copies a policy from this machine to where the workers can read it."""
        return cls(policy.name, policy.digest(), results.keep(policy_json(policy, {}, {}), ".policy.json"))

    def load(self, results: Results) -> Policy:
        if self.file is None:
            return bundled_policy(self.name)
        policy = parse_policy(results.read(self.file), results.shown(self.file), worlds_of(results))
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

    @property
    def is_bundled(self) -> bool:
        return self.protected.file is None


class Worker:
    """It runs in a Ray actor, or in a command's own process."""

    def __init__(self, results: Results, device: str = "cpu") -> None:
        self.results = results
        self.device = device
        self._pairs: dict[PairSource, Pair] = {}  # the most recently used last

    def pair(self, source: PairSource) -> Pair:
        pair = self._pairs.pop(source, None)
        if pair is None:
            pair = Pair(source.protected.load(self.results), source.collapsed.load(self.results), device=self.device)
        self.keep(source, pair)
        return pair

    def keep(self, source: PairSource, pair: Pair) -> None:
        self._pairs[source] = pair
        if len(self._pairs) > _PAIRS_KEPT:
            del self._pairs[next(iter(self._pairs))]
