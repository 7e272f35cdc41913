"""Which pairs a study's Phase 6 is about: bundled, named, or found among its policies."""

from functools import partial

import pandas as pd

from mesa_ray.analysis.axis_u import MAIN
from mesa_ray.analysis.cells import in_order
from mesa_ray.analysis.pairing import COLUMNS, Found, find_pairs
from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import Pair, check_comparable, choose_episodes
from mesa_ray.output import say
from mesa_ray.policy.bundled import PAIRS, bundled_policy
from mesa_ray.policy.network import Policy, layer_names
from mesa_ray.stages.cases import BUNDLED, NAMED, OWN, Case
from mesa_ray.stages.evaluate import About, Catalogue
from mesa_ray.stages.runs import Run
from mesa_ray.stages.workbench import PairSource, PolicySource
from mesa_ray.store.results import Results
from mesa_ray.study.estimate import PairWork
from mesa_ray.study.study import Study
from mesa_ray.training.cells import PUBLISHED, condition_suffix
from mesa_ray.training.settings import TIERS


def check_pairs(pairs: dict[str, list[Policy]], study: Study) -> None:
    """Refuses pairs that cannot be compared, that cannot share the main pair's basis, or that have no gap."""
    settings = study.file.phase6
    try:
        loaded = {role: Pair(*policies) for role, policies in pairs.items()}
        for pair in loaded.values():
            pair.protected.layer_index(settings.layer)
            if MAIN in loaded:
                check_comparable(loaded[MAIN].protected, pair.protected)
        choose_episodes({role: pair.gaps for role, pair in loaded.items()}, settings.episodes, settings.min_gap)
    except UserError as error:
        raise UserError(f"{study.path}: phase6: {error}") from None


def check_before_training(study: Study) -> None:
    """As much as can be known before the study's own policies exist."""
    settings = study.file.phase6
    files = {role: pair for role, pair in study.named_pairs.items() if all(isinstance(p, Policy) for p in pair)}
    if settings.pairs == BUNDLED and settings.model_fields_set & {"episodes", "min_gap", "layer"}:
        files = {role: [bundled_policy(name) for name in pair] for role, pair in PAIRS.items()}
    if files:
        check_pairs(files, study)  # type: ignore[arg-type]
    own = [*study.runs, *(entry.run for entry in study.imports)]
    if settings.pairs == OWN and settings.layer and own:
        layers = layer_names(min(run.settings.depth for run in own))
        if settings.layer not in layers:
            raise UserError(f"{study.path}: phase6.layer is {settings.layer!r}; allowed: {', '.join(layers)}")


def _widths(member: Policy | Run) -> tuple[int, ...]:
    return member.widths if isinstance(member, Policy) else (member.settings.hidden_size,) * member.settings.depth


def expected_work(study: Study) -> list[PairWork]:
    """For the forecast. It takes every training seed to have a pair."""
    settings = study.file.phase6
    own = [*study.runs, *(entry.run for entry in study.imports)]
    by_seed = {(run.columns["condition"], run.settings.tier, run.seed): _widths(run) for run in own}
    headline = []
    if study.named_pairs:
        headline = [_widths(pair[0]) for pair in study.named_pairs.values()]
    elif settings.pairs == BUNDLED:
        headline = [bundled_policy(PAIRS[MAIN][0]).widths] * len(PAIRS)
    elif settings.pairs == OWN and by_seed:
        headline = [max(by_seed.values())]
    work = []
    for number, widths in enumerate(headline):
        layers = layer_names(len(widths))
        layer = layers.index(settings.layer) if settings.layer in layers else -1
        work.append(PairWork(widths, layer, settings.episodes, settings.controls, is_main=number == 0))
    if settings.replicate:
        work += [PairWork(widths, -1, settings.episodes, _replicates_controls(study)) for widths in by_seed.values()]
    return work


def _replicates_controls(study: Study) -> str:
    return "all" if study.file.phase6.controls == "all" else "basic"


def _comparable(results: Results, first: About, second: About) -> None:
    """A deleted file says nothing of that, and must not cost a pair its results. Work that needs it names it."""
    sources = [PolicySource.of_record(policy) for policy in (first, second)]
    if not any(results.is_vacant(str(source.file)) for source in sources):
        check_comparable(*(source.load(results) for source in sources))


def _sources(found: Found) -> dict[str, PairSource]:
    ordered = sorted(found.pairs, key=list(PAIRS).index)
    return {
        role: PairSource(*map(PolicySource.of_record, (found.pairs[role].protected, found.pairs[role].collapsed)))
        for role in ordered
    }


def _named(results: Results, study: Study, catalogue: Catalogue) -> dict[str, PairSource]:
    made = {policy["training_slug"]: policy for policy in (*catalogue.evaluated, *catalogue.waiting)}

    def source(member: Policy | Run) -> PolicySource:
        if isinstance(member, Policy):
            return PolicySource.kept(results, member)
        if member.slug not in made:
            raise UserError(f"{study.path}: phase6.pairs needs {member.slug}, which has not been trained")
        return PolicySource.of_record(made[member.slug])

    sources = {role: [source(member) for member in pair] for role, pair in study.named_pairs.items()}
    check_pairs({role: [member.load(results) for member in pair] for role, pair in sources.items()}, study)
    return {role: PairSource(*pair) for role, pair in sources.items()}


def choose_cases(results: Results, study: Study, catalogue: Catalogue) -> tuple[list[Case], pd.DataFrame]:
    settings, own, candidates = study.file.phase6, list[Found](), pd.DataFrame(columns=COLUMNS)
    if catalogue.evaluated:
        policies = in_order(pd.DataFrame(catalogue.evaluated))
        policies["met_basin"] = policies.training_slug.isin(catalogue.met_basin)
        own, candidates = find_pairs(policies, settings.episodes, settings.min_gap, partial(_comparable, results))
    case = partial(Case, episodes=settings.episodes, min_gap=settings.min_gap)
    headline = partial(case, layer=settings.layer, controls=settings.controls)
    cases = []
    if study.named_pairs:
        cases.append(headline(NAMED, _named(results, study, catalogue)))
    elif settings.pairs == BUNDLED:
        cases.append(
            headline(BUNDLED, {role: PairSource(*map(PolicySource.bundled, pair)) for role, pair in PAIRS.items()})
        )
    elif settings.pairs == OWN and own:
        best = min(
            own, key=lambda f: (f.condition != PUBLISHED, -TIERS.index(f.tier), f.pairs[MAIN].preference()[0], f.seed)
        )
        cases.append(headline(OWN, _sources(best)))
    for found in own if settings.replicate else ():
        name = f"{found.tier.lower()}_seed_{found.seed}{condition_suffix(found.condition)}"
        identity = {"name": name, "condition": found.condition, "tier": found.tier, "seed": found.seed}
        cases.append(case(OWN, _sources(found), controls=_replicates_controls(study), replicate=identity))
    if catalogue.evaluated:
        say(f"Training seeds with a protected and a collapsed policy of their own: {len(own) or 'none'}.")
    return cases, candidates
