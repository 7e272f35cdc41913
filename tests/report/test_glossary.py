"""Where a term is explained."""

from mesa_ray.report.glossary import Glossary, Term

SEED = Term("seed", r"\bseeds?\b", "luck.")
CELL = Term("cell", r"\bcells?\b", "a setting.")


def test_a_term_is_explained_once_and_listed_only_if_used():
    words = Glossary([SEED, CELL])
    assert words.new_in("`--seeds 3`, [seed.csv](seed/seed.csv)") == []
    assert words.new_in("Three seeds.") == [SEED]
    assert words.new_in("One seed.") == [] and words.new_in("One seed.", is_folded=True) == []
    assert words.used == [SEED]


def test_a_term_that_was_explained_in_a_fold_is_explained_again_in_sight():
    words = Glossary([SEED, CELL])
    assert words.new_in("A cell.", is_folded=True) == [CELL]
    assert words.new_in("A cell.", is_folded=True) == []
    assert words.new_in("A cell.") == [CELL]
