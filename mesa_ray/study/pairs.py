"""Which pairs a study asks about: bundled, named, or found among its policies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import Pair, check_comparable, choose_episodes
from mesa_ray.output import say
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.experiment import PairSize
from mesa_ray.pipeline.pair_sets import Origin, PairSet, Replicate, Role, spans
from mesa_ray.pipeline.pairing import PairFinder, SeedPairs
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.worker import PairSource, PolicySource
from mesa_ray.policy.bundled import PAIRS, bundled_policy
from mesa_ray.policy.network import Policy, layer_names
from mesa_ray.store.results import Results
from mesa_ray.study.study import Member, Study
from mesa_ray.training.conditions import PUBLISHED, condition_suffix
from mesa_ray.training.settings import TIERS
from mesa_ray.worlds.seeds import CHOOSING_SEEDS, TESTING_SEEDS


def _check_pairs(pairs: Mapping[Role, Sequence[Policy]], study: Study) -> None:
    """Refuses pairs that cannot be compared, that cannot share the main pair's basis, or that have no gap."""
    settings = study.file.phase6
    try:
        loaded = {role: Pair(*policies) for role, policies in pairs.items()}
        for pair in loaded.values():
            pair.protected.layer_index(settings.layer)
            if Role.MAIN in loaded:
                check_comparable(loaded[Role.MAIN].protected, pair.protected)
        choose_episodes({role: pair.gaps for role, pair in loaded.items()}, settings.episodes, settings.min_gap)
    except UserError as error:
        raise UserError(f"{study.path}: phase6: {error}") from None


def check_before_training(study: Study) -> None:
    """As much as can be known before the study's own policies exist."""
    settings = study.file.phase6
    loaded = {}
    for role, pair in study.named_pairs.items():
        from_files = [member for member in pair if isinstance(member, Policy)]
        if len(from_files) == len(pair):
            loaded[role] = from_files
    if settings.pairs == Origin.BUNDLED and settings.model_fields_set & {"episodes", "min_gap", "layer"}:
        loaded = {role: [bundled_policy(name) for name in PAIRS[role]] for role in Role}
    if loaded:
        _check_pairs(loaded, study)
    if settings.pairs == Origin.OWN and settings.layer and study.own_runs:
        layers = layer_names(min(run.settings.depth for run in study.own_runs))
        if settings.layer not in layers:
            raise UserError(f"{study.path}: phase6.layer is {settings.layer!r}; allowed: {', '.join(layers)}")


def _widths(member: Member | Run) -> tuple[int, ...]:
    if isinstance(member, Policy):
        return member.widths
    settings = member.settings if isinstance(member, Run) else member.run.settings
    return (settings.hidden_size,) * settings.depth


def _replicates_controls(study: Study) -> str:
    return "all" if study.file.phase6.controls == "all" else "basic"


def expected_pairs(study: Study) -> list[PairSize]:
    """For the forecast. It takes every training seed to have a pair."""
    settings = study.file.phase6
    by_seed = {(run.cell_columns["condition"], run.settings.tier, run.seed): _widths(run) for run in study.own_runs}
    headline = []
    if study.named_pairs:
        headline = [_widths(protected) for protected, _ in study.named_pairs.values()]
    elif settings.pairs == Origin.BUNDLED:
        headline = [bundled_policy(PAIRS[Role.MAIN][0]).widths] * len(Role)
    elif settings.pairs == Origin.OWN and by_seed:
        headline = [max(by_seed.values())]
    size = partial(PairSize, episodes=settings.episodes, fresh_episodes=settings.fresh_episodes)
    sizes = []
    for number, widths in enumerate(headline):
        layers = layer_names(len(widths))
        layer = layers.index(settings.layer) if settings.layer in layers else -1
        sizes.append(size(widths, layer, controls=settings.controls, is_main=number == 0))
    if settings.replicate:
        controls = _replicates_controls(study)
        sizes += [size(widths, -1, controls=controls, is_replicate=True) for widths in by_seed.values()]
    return sizes


def _check_comparable(results: Results, first: PolicyRecord, second: PolicyRecord) -> None:
    """A deleted file says nothing of that, and must not cost a pair its results. Work that needs it names it."""
    if not results.is_vacant(first.policy_file) and not results.is_vacant(second.policy_file):
        check_comparable(first.source.load(results), second.source.load(results))


def _own_sources(seed_pairs: SeedPairs) -> dict[Role, PairSource]:
    taken = seed_pairs.taken
    return {
        role: PairSource(taken[role].protected.source, taken[role].collapsed.source) for role in Role if role in taken
    }


def _named_sources(results: Results, study: Study, catalogue: Catalogue) -> dict[Role, PairSource]:
    def source(member: Member) -> PolicySource:
        if isinstance(member, Policy):
            return PolicySource.kept(results, member)
        if member.run.slug not in catalogue.by_slug:
            raise UserError(f"{study.path}: phase6.pairs needs {member.run.slug}, which has not been trained")
        policy = catalogue.by_slug[member.run.slug]
        if member.update is None:
            return policy.source
        return PolicySource.kept(results, policy.load(results, member.update))

    sources = {role: [source(member) for member in pair] for role, pair in study.named_pairs.items()}
    _check_pairs({role: [member.load(results) for member in pair] for role, pair in sources.items()}, study)
    return {role: PairSource(*pair) for role, pair in sources.items()}


def _headline_rank(seed_pairs: SeedPairs) -> tuple:
    """Lower is better: the published condition, the largest tier, a pair that the published study names."""
    is_unpublished = seed_pairs.condition != PUBLISHED
    return is_unpublished, -TIERS.index(seed_pairs.tier), seed_pairs.taken[Role.MAIN].named_rank, seed_pairs.seed


def _replicate(seed_pairs: SeedPairs) -> Replicate:
    name = f"{seed_pairs.tier.lower()}_seed_{seed_pairs.seed}{condition_suffix(seed_pairs.condition)}"
    return Replicate(name, seed_pairs.condition, seed_pairs.tier, seed_pairs.seed)


def _pair_set(study: Study, origin: Origin, pairs: dict[Role, PairSource]) -> PairSet:
    """With the settings of the headline set."""
    settings = study.file.phase6
    return PairSet(
        origin,
        pairs,
        episodes=settings.episodes,
        min_gap=settings.min_gap,
        layer=settings.layer,
        controls=settings.controls,
        choose_on=spans(CHOOSING_SEEDS[: settings.fresh_episodes]),
        test_on=spans(TESTING_SEEDS[: settings.fresh_episodes]),
    )


def brought_pair_set(results: Results, study: Study, catalogue: Catalogue) -> PairSet | None:
    """The headline set, if the study names its pairs or takes the bundled ones."""
    if study.named_pairs:
        return _pair_set(study, Origin.NAMED, _named_sources(results, study, catalogue))
    if study.file.phase6.pairs == Origin.BUNDLED:
        bundled = {role: PairSource(*map(PolicySource.bundled, PAIRS[role])) for role in Role}
        return _pair_set(study, Origin.BUNDLED, bundled)
    return None


def choose_pair_sets(results: Results, study: Study, catalogue: Catalogue) -> tuple[list[PairSet], pd.DataFrame]:
    """The headline set and the replicates, and the table of candidates."""
    settings = study.file.phase6
    finder = PairFinder(
        catalogue, settings.episodes, settings.min_gap, partial(_check_comparable, results), study.registry.world
    )
    own, candidates = finder.find()
    pair_sets = []
    if brought := brought_pair_set(results, study, catalogue):
        pair_sets.append(brought)
    elif settings.pairs == Origin.OWN and own:
        pair_sets.append(_pair_set(study, Origin.OWN, _own_sources(min(own, key=_headline_rank))))
    for found in own if settings.replicate else ():
        pair_set = _pair_set(study, Origin.OWN, _own_sources(found))
        pair_sets.append(
            replace(pair_set, layer=None, controls=_replicates_controls(study), replicate=_replicate(found))
        )
    if catalogue.evaluated:
        seeds = {found.seed for found in own}
        say(f"Training seeds with a protected and a collapsed policy of their own: {len(seeds) or 'none'}.")
    return pair_sets, candidates
