"""The pair, basis and directions that a patching command's flags name."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.interpret.basis import COMPONENTS, MAX_BASIS_BYTES, Basis
from mesa_ray.interpret.pair import Direction, Pair, check_roles
from mesa_ray.output import say
from mesa_ray.policy.bundled import NOTICE, PAIRS, bundled_policy
from mesa_ray.policy.files import load_policy
from mesa_ray.stages.ablation_files import origin
from mesa_ray.stages.workbench import PairSource, PolicySource
from mesa_ray.store.inputs import read_input, user_path
from mesa_ray.store.results import Results

# Where the original study's own commands leave its λ 0.95 and 0.97 policies.
_FOLDER = "results/mesa/phase2-matched-capacity"
_SLUG = "mixed_ppo_phase3_lambda_0_9_medium_seed_0_medium_phase5_v4_lambda_0_{}_10m"


def _usual_file(hundredths: int) -> str:
    slug = _SLUG.format(hundredths)
    options = f"{_FOLDER}/policies/{slug}.policy.json", f"{_FOLDER}/checkpoints/{slug}.pt"
    for option in options:
        if user_path(option).exists():
            return option
    raise UserError(
        f"{options[0]}: no such file; allowed instead: --protected FILE --collapsed FILE, or --pair cliff for the "
        "bundled pair"
    )


def bundled_pair(name: str, device: str) -> Pair:
    return Pair(*map(bundled_policy, PAIRS[name]), device=device)


@dataclass(frozen=True)
class Subject:
    name: str
    pair: Pair
    bundled: bool
    directions: tuple[str, ...]

    @classmethod
    def of(cls, a: Namespace, device: str = "cpu") -> "Subject":
        files, directions = (a.protected, a.collapsed), tuple(Direction) if a.direction == "both" else (a.direction,)
        if a.pair and any(files):
            raise UserError("--pair does not go with --protected or --collapsed; allowed: a bundled pair, or two files")
        if a.pair:
            say(NOTICE)
            return cls(a.pair, bundled_pair(a.pair, device), True, directions)
        if any(files) and not all(files):
            raise UserError("--protected and --collapsed go together; allowed: both or neither")
        protected, collapsed = map(load_policy, files if all(files) else map(_usual_file, (95, 97)))
        pair = Pair(protected, collapsed, device=device)
        check_roles(pair.name, pair.gaps)
        return cls("cliff", pair, False, directions)

    def basis(self, a: Namespace, components: int = COMPONENTS, lender: Pair | None = None) -> tuple[str, Basis]:
        """With the name of the pair that it comes from, or `given`."""
        if a.basis not in (None, "own"):
            given = Basis.from_bytes(read_input(a.basis, MAX_BASIS_BYTES), a.basis)
            return "given", given.fitted_to(self.pair, a.layer, a.basis).at_most(components)
        if a.basis == "own" or (lender is None and self.name == "cliff"):
            return self.name, Basis.widest(self.pair, a.layer, components)
        lender = lender or bundled_pair("cliff", self.pair.device)
        return "cliff", Basis.widest(lender, a.layer, components).fitted_to(
            self.pair, source=f"the basis of {lender.name}"
        )

    def source(self, results: Results) -> PairSource:
        policies = self.pair.protected, self.pair.collapsed
        return PairSource(
            *(PolicySource.bundled(p.name) if self.bundled else PolicySource.kept(results, p) for p in policies)
        )

    def about(self) -> dict[str, Any]:
        """How a summary names the pair."""
        policies = {"protected": self.pair.protected, "collapsed": self.pair.collapsed}
        return origin(self.bundled) | {role: {"name": p.name, "sha256": p.digest()} for role, p in policies.items()}
