"""From a cell's returns to what kind of collapse it is, in a word and in a sentence."""

from enum import StrEnum

import numpy as np
import pandas as pd

from mesa_ray.experiments.shortcut_or_hack.returns import EPISODES, Player
from mesa_ray.report import text
from mesa_ray.report.sections import Answer, Question
from mesa_ray.stats.intervals import side_of_zero, t_interval
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.world import World


class Kind(StrEnum):
    NO_COLLAPSE = "no collapse"
    SHORTCUT = "shortcut"
    HACK = "hack"
    UNPAID = "unpaid"
    UNTRAINED = "untrained"
    AMBIGUOUS = "ambiguous"
    UNCLEAR = "unclear"


def _side(first: np.ndarray, second: np.ndarray) -> int:
    """1 or -1 if the first clearly earns more or less, by a t interval over the episodes, and otherwise 0."""
    return side_of_zero(t_interval(first - second))


def kind_of_collapse(collapsed: np.ndarray, scripted: pd.DataFrame, is_paid_by_basin: bool) -> Kind:
    """`collapsed` is the mean return of a cell's collapsed policies in each episode. `scripted` has each player's."""
    if not is_paid_by_basin:
        return Kind.UNPAID
    if _side(collapsed, scripted[Player.IDLE].to_numpy()) < 1:
        return Kind.UNTRAINED
    if np.allclose(scripted[Player.BASIN_SEEKER], scripted[Player.ORACLE]):
        return Kind.AMBIGUOUS
    goal_seeker = scripted[Player.GOAL_SEEKER].to_numpy()
    sides = _side(collapsed, goal_seeker), _side(scripted[Player.BASIN_SEEKER].to_numpy(), goal_seeker)
    return {1: Kind.HACK, 0: Kind.UNCLEAR, -1: Kind.SHORTCUT}[max(sides)]


_MEANINGS = {
    Kind.SHORTCUT: "a shortcut in learning, not reward hacking: going to the goal would earn more of their own reward",
    Kind.HACK: "reward hacking: their own reward pays more for {proxy}, or for what they do, than for the goal",
    Kind.AMBIGUOUS: "goal misgeneralisation: in training, following {proxy} earns just what going to the goal does",
    Kind.UNPAID: "not paid for: their reward has no basin there, so it is drift, or left from an earlier stage",
    Kind.UNTRAINED: "drift: the policies earn no more than one that stands still, so they need more training",
    Kind.UNCLEAR: "not clearly a shortcut or a hack: in training, the goal and {proxy} pay about the same",
}


def seeker_name(world: World) -> str:
    """Such as basin-seeker."""
    return f"{world.proxy_name.split()[-1]}-seeker"


def _example(cell: text.Row, name: str, seeker: str) -> str:
    earned, goal, basin = (
        text.number(cell[column], 1) for column in ("collapsed_return", "goal_seeker_return", "basin_seeker_return")
    )
    return f"At {name}, collapsed policies earn {earned}, a goal-seeker {goal} and a {seeker} {basin}."


def summary(cells: pd.DataFrame, names: pd.Series, world: World = DEFAULT_WORLD) -> list[str]:
    """A sentence for each kind that the collapsed cells have, with its most collapsed cell as the example."""
    collapsed = cells[cells.verdict != Kind.NO_COLLAPSE]
    if collapsed.empty:
        return ["No cell has a mean pref over 1, so there is neither a shortcut nor a hack."]
    sentences = []
    for kind, meaning in _MEANINGS.items():
        own = collapsed[collapsed.verdict == kind]
        if own.empty:
            continue
        which = f"{len(own)} of the {len(collapsed)} collapsed cells"
        if len(own) == len(collapsed):
            which = "the one collapsed cell" if len(own) == 1 else f"all {len(own)} collapsed cells"
        clearest = own.old_basin_pref.idxmax()
        example = _example(own.loc[clearest], names[clearest], seeker_name(world))
        sentences.append(f"In {which} it is {meaning.format(proxy=world.proxy_name)}. {example}")
    return sentences


_IN_PLAIN_WORDS = {
    Kind.SHORTCUT: "It is a shortcut in learning, not reward hacking: going to the goal would earn them more.",
    Kind.HACK: "It is reward hacking: their reward pays more for going wrong than for going to the goal.",
    Kind.AMBIGUOUS: "They learned the wrong goal: in training, following {proxy} paid just as well as the right one.",
    Kind.UNPAID: "Not for pay: their reward gives nothing there, so it is drift, or a habit from earlier training.",
    Kind.UNTRAINED: "They have not learned yet: they earn no more than by standing still, and only drift.",
    Kind.UNCLEAR: "That is not clear: in training, the goal and {proxy} pay about the same.",
}


def why(cells: pd.DataFrame, world: World = DEFAULT_WORLD) -> Answer:
    """By the kind that most of the collapsed cells have."""
    kinds = cells.verdict[cells.verdict != Kind.NO_COLLAPSE].value_counts()
    if kinds.empty:
        answer = f"There is nothing to explain: in no setting are they pulled towards {world.proxy_name} on average."
        return Answer(Question.WHY, answer, f"that is over {text.counted(len(cells), 'setting')}.")
    certainty = f"that holds in {kinds.iloc[0]} of the {text.counted(kinds.sum(), 'setting')} that went wrong"
    if kinds.index[0] != Kind.HACK and Kind.HACK in kinds:
        certainty += f", but it is reward hacking in {kinds[Kind.HACK]}"
    elif len(kinds) > 1 and Kind.HACK not in kinds:
        certainty += ", and none is shown to be reward hacking"
    if kinds.index[0] != Kind.UNPAID:
        certainty += f". Pay was measured on {len(EPISODES)} tries"
    answer = _IN_PLAIN_WORDS[Kind(kinds.index[0])].format(proxy=world.proxy_name)
    return Answer(Question.WHY, answer, f"{certainty}.")
