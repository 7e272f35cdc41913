"""The pair, basis and directions that a command's flags name."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass

from mesa_ray.cli.plugins import policy_of, worlds_of_flags
from mesa_ray.errors import UserError
from mesa_ray.interpret.basis import COMPONENTS, MAX_BASIS_BYTES, Basis
from mesa_ray.interpret.pair import Direction, Pair, check_roles, choose_episodes, episode_seeds
from mesa_ray.output import say
from mesa_ray.pipeline.bundled_notice import summary_opening
from mesa_ray.pipeline.pair_sets import Origin, PairSet, Role
from mesa_ray.pipeline.worker import PairSource, PolicySource
from mesa_ray.policy.bundled import NOTICE, PAIRS, bundled_policy
from mesa_ray.store.formats import Json
from mesa_ray.store.inputs import read_input, user_path
from mesa_ray.store.results import Results
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.seeds import SLATE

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


def directions_of(flags: Namespace) -> list[Direction]:
    return list(Direction) if flags.direction == "both" else [Direction(flags.direction)]


def episodes_of(flags: Namespace) -> Sequence[int]:
    """Those that `--episodes` names, or else the slate."""
    return SLATE if flags.episodes is None else sorted(episode_seeds("--episodes", flags.episodes))


def ranking_episodes(flags: Namespace, pairs: Sequence[Pair]) -> list[int]:
    """The first `--seeds` of the slate, or all of `--episodes`, on which each of these pairs has the gap."""
    if flags.episodes is None:
        return choose_episodes({pair.name: pair.gaps for pair in pairs}, flags.seeds, flags.min_gap)
    episodes = episodes_of(flags)
    for pair in pairs:
        episodes = pair.episodes(None, flags.min_gap, episodes)
    return list(episodes)


@dataclass(frozen=True)
class GivenPair:
    role: Role
    pair: Pair
    is_bundled: bool

    @classmethod
    def bundled(cls, role: Role, device: str) -> "GivenPair":
        return cls(role, Pair(*map(bundled_policy, PAIRS[role]), device=device), is_bundled=True)

    @classmethod
    def from_files(cls, flags: Namespace, protected: str, collapsed: str, device: str) -> "GivenPair":
        pair = Pair(policy_of(flags, protected), policy_of(flags, collapsed), device=device)
        check_roles(pair.name, pair.gaps)
        return cls(Role.MAIN, pair, is_bundled=False)

    @classmethod
    def of(cls, flags: Namespace, device: str = "cpu") -> "GivenPair":
        files = flags.protected, flags.collapsed
        if flags.pair and any(files):
            raise UserError("--pair does not go with --protected or --collapsed; allowed: a bundled pair, or two files")
        if flags.pair and not is_shadow_field(worlds_of_flags(flags).assumed):
            raise UserError(
                "--pair does not go with --world, since the bundled pairs are ShadowField's; allowed: files"
            )
        if flags.pair:
            say(NOTICE)
            return cls.bundled(Role(flags.pair), device)
        if all(files):
            return cls.from_files(flags, files[0], files[1], device)
        if any(files):
            raise UserError("--protected and --collapsed go together; allowed: both or neither")
        return cls.from_files(flags, _usual_file(95), _usual_file(97), device)

    def basis(self, flags: Namespace, components: int = COMPONENTS, lender: Pair | None = None) -> tuple[str, Basis]:
        """With the role of the pair that it comes from, or `given`."""
        if flags.basis not in (None, "own"):
            given = Basis.from_bytes(read_input(flags.basis, MAX_BASIS_BYTES), flags.basis)
            return "given", given.fitted_to(self.pair, flags.layer, flags.basis).at_most(components)
        if flags.basis == "own" or (lender is None and self.role == Role.MAIN):
            return self.role, Basis.widest(self.pair, flags.layer, components)
        lender = lender or GivenPair.bundled(Role.MAIN, self.pair.device).pair
        borrowed = Basis.widest(lender, flags.layer, components)
        return Role.MAIN, borrowed.fitted_to(self.pair, source=f"the basis of {lender.name}")

    def source(self, results: Results) -> PairSource:
        policies = self.pair.protected, self.pair.collapsed
        if self.is_bundled:
            return PairSource(*(PolicySource(policy.name, policy.digest(), None) for policy in policies))
        return PairSource(*(PolicySource.kept(results, policy) for policy in policies))

    def pair_set(self, source: PairSource, flags: Namespace) -> PairSet:
        """This pair alone, in its own basis, for the experiments of plugins."""
        return PairSet(
            Origin.BUNDLED if self.is_bundled else Origin.NAMED,
            {Role.MAIN: source},
            episodes=getattr(flags, "seeds", PairSet.episodes),
            min_gap=flags.min_gap,
            layer=getattr(flags, "layer", None),
        )

    def about(self) -> Json:
        """How a summary names the pair."""
        return {
            **summary_opening(self.is_bundled),
            "protected": {"name": self.pair.protected.name, "sha256": self.pair.protected.digest()},
            "collapsed": {"name": self.pair.collapsed.name, "sha256": self.pair.collapsed.digest()},
        }
