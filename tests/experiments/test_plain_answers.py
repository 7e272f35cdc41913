"""The page's first four answers, on tables whose truth is known."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import curves

from mesa_ray.experiments.explain.plain import where_in_one_pair, where_in_own_pairs
from mesa_ray.experiments.protection_curve.breach import find_breach
from mesa_ray.experiments.protection_curve.plain import lasts, when
from mesa_ray.experiments.protection_curve.trend import Trend
from mesa_ray.experiments.shortcut_or_hack.verdicts import Kind, why
from mesa_ray.worlds.default import DEFAULT_WORLD

BREAKS_AT_0_6 = [[0, 0, 0, 2, 3]] * 10


def when_of(by_seed, alignment=0.9):
    policies = curves(*by_seed).assign(mean_terminal_alignment=alignment)
    breach = find_breach(policies)
    return when(breach, [breach], policies, DEFAULT_WORLD)


def test_when_gives_the_breach_and_its_interval():
    answer = when_of(BREAKS_AT_0_6)
    assert answer.text.startswith("Once the flawed reward has over 60% of the weight (λ > 0.60)")
    assert "10 training runs" in answer.certainty and "between λ = 0.57 and 0.62" in answer.certainty


@pytest.mark.parametrize(
    ("by_seed", "words", "certainty"),
    [
        ([[3] * 5] * 10, "Even at the lowest λ tried (0.1)", "0.1 or less"),
        ([[0, 2, 0, 0, 0]] * 10, "only at some λ, first from 0.20 to 0.40", "between"),
        ([[0] * 5] * 10, "At no λ tried (0.1 to 0.9)", "rules that out"),
        ([[2, 2, 2, 2, 4], [0] * 5, [0] * 5], "λ > 0.80", "not very"),
        (BREAKS_AT_0_6[:1], "λ > 0.60", "not at all"),
    ],
)
def test_when_on_other_curves(by_seed, words, certainty):
    answer = when_of(by_seed)
    assert words in answer.text and certainty in answer.certainty


def test_when_finds_no_breach_in_noise_and_warns_of_untrained_policies():
    noise = np.random.default_rng(0).normal(0, 0.5, (20, 10, 5))
    assert all(when_of(by_seed).text.startswith("At no λ") for by_seed in noise)
    assert "train them longer" in when_of(noise[0], alignment=0.1).text


@pytest.mark.parametrize(
    ("seeds", "earlier", "direction", "opening", "certainty"),
    [
        (10, 0.4, -1, "Some recover", "is clear"),
        (10, 0.58, 0, "So far, yes", "within chance"),
        (10, math.inf, 1, "So far it is getting worse", "is clear"),
        (2, 0.4, 0, "Too few runs", "could not be tested"),
    ],
)
def test_lasts_follows_the_test_of_the_trend(seeds, earlier, direction, opening, certainty):
    trend = Trend(earlier_update=90, earlier_breach=earlier, has_moved=True, tested_at=0.5, pref_direction=direction)
    policies = curves(*BREAKS_AT_0_6[:seeds])
    breach = replace(find_breach(policies), trend=trend, updates=122)
    answer = lasts(breach, [breach], policies)
    assert answer.text.startswith(opening) and certainty in answer.certainty
    assert answer.text.endswith(f"from λ = 0.60. At λ = 0.9, {seeds} of {seeds} end up wrong.")


def test_why_follows_most_cells_and_never_hides_a_hack():
    answer = why(pd.DataFrame({"verdict": [Kind.NO_COLLAPSE, Kind.SHORTCUT, Kind.SHORTCUT, Kind.HACK]}))
    assert "shortcut" in answer.text and "2 of the 3 settings" in answer.certainty
    assert "reward hacking in 1" in answer.certainty
    assert "nothing to explain" in why(pd.DataFrame({"verdict": [Kind.NO_COLLAPSE]})).text


def half_gaps(name, needed, handful="", beats_random=True):
    """A pair whose last layer of two is its best, unless no layer closes half of the gap."""
    layers = {"layer": ["net.1", "net.3"], "neurons_for_half": [np.nan, needed], "is_best": [False, needed > 0]}
    return pd.DataFrame(layers).assign(
        name=name, neurons=64, whole_closes=0.9, handful=handful, beats_random=beats_random
    )


def test_where_tells_a_handful_from_a_spread_and_both_from_chance():
    few = where_in_one_pair(half_gaps("a", 2, "net.3[5] net.3[17]"), 128, is_bundled=False)
    assert few.text.startswith("In a few neurons") and "2 of the 64" in few.text and "this run" not in few.certainty
    chance = where_in_one_pair(half_gaps("a", 32, beats_random=False), 128, is_bundled=True)
    assert chance.text.startswith("In no particular neurons") and "not from this run" in chance.certainty
    assert where_in_one_pair(half_gaps("a", np.nan), 128, is_bundled=False).text.startswith("Not found")


def test_where_does_not_take_the_last_layer_for_the_origin():
    in_last = half_gaps("a", 30)
    assert "may begin earlier" in where_in_one_pair(in_last, 128, is_bundled=False).text
    in_first = in_last.assign(neurons_for_half=[30, np.nan], is_best=[True, False])
    assert "may begin earlier" not in where_in_one_pair(in_first, 128, is_bundled=False).text


def test_where_counts_the_pairs_that_agree():
    pairs = [half_gaps("a", 24), half_gaps("b", 30), half_gaps("c", 40), half_gaps("d", np.nan)]
    answer = where_in_own_pairs(pd.concat(pairs, ignore_index=True))
    assert answer.text.startswith("It is spread out") and "30 of the 64" in answer.text
    assert "3 of this run's 4 pairs" in answer.certainty and "24 to 40" in answer.certainty
