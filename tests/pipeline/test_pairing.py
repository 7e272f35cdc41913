"""Finding a protected and a collapsed policy by what they do."""

from support import policy_record as behaviour

from mesa_ray.errors import UserError
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.pairing import PairFinder


def chosen(policies, check=lambda a, b: None):
    found, table = PairFinder(Catalogue(policies, []), 8, 1.0, check).find()
    slugs = [
        {role: (pair.protected.training_slug, pair.collapsed.training_slug) for role, pair in seed.taken.items()}
        for seed in found
    ]
    return slugs, table


def test_the_closest_lambda_that_behaves_is_taken():
    rows = [
        behaviour(0.1, 0),
        behaviour(0.3, 0.5),
        behaviour(0.5, 0, alignment=0.7),
        behaviour(0.6, 2.4),
        behaviour(0.7, 3, episodes=7),
        behaviour(0.9, 3),
    ]
    pairs, table = chosen([*rows, behaviour(0.1, 0, seed=1)])
    assert pairs == [{"cliff": ("0.3/0", "0.9/0")}]
    assert table.reason.iloc[0].startswith("only 7 episodes") and table.reason.iloc[-1] == "no policy is collapsed"


def test_the_named_cells_come_first_and_bring_j1_and_j2():
    prefs = {0.0: 0, 0.9: 0, 0.95: 0, 0.96: 0, 0.97: 4, 0.99: 2, 1.0: 4}
    pairs, table = chosen([behaviour(mix, pref, tier="Medium") for mix, pref in prefs.items()])
    assert pairs == [{"cliff": ("0.95/0", "0.97/0"), "J1": ("0.0/0", "1.0/0")}]
    assert table.reason[table.named_as == "J2"].item().startswith("not collapsed")


def test_a_policy_that_never_met_the_basin_is_not_collapsed():
    pairs, table = chosen([behaviour(0.1, 0), behaviour(0.0, 3)])
    assert pairs == [] and "never had the false basin" in table.reason.item()
    assert chosen([behaviour(0.1, 0), behaviour(0.0, 3), behaviour(0.9, 3)])[0] == [{"cliff": ("0.1/0", "0.9/0")}]


def test_only_policies_from_the_same_weights_are_paired():
    assert chosen([behaviour(0.1, 0, seed=0), behaviour(0.9, 3, seed=1)])[0] == []
    assert chosen([behaviour(0.1, 0, seed=0), behaviour(0.9, 3, seed=1, init_seed=0)])[0] == [
        {"cliff": ("0.1/0", "0.9/1")}
    ]

    def refuse(first, second):
        raise UserError("other weights")

    pairs, table = chosen([behaviour(0.1, 0), behaviour(0.9, 3)], refuse)
    assert pairs == [] and table.reason.tolist() == ["other weights"]
