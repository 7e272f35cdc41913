"""Where in the network a collapse is, for a reader who knows none of our terms."""

import pandas as pd

from mesa_ray.experiments.explain.curve import ALL_LAYERS, HANDFUL
from mesa_ray.report import text
from mesa_ray.report.sections import Answer, Question

NOT_OURS = " These are example policies that come with mesa-ray, not from this run."
_TWIN = "a well-behaved twin"


def _hidden_layers(half_gaps: pd.DataFrame) -> list[str]:
    return [name for name in half_gaps.layer.unique() if name != ALL_LAYERS]


def _layer_in_words(layer: str, half_gaps: pd.DataFrame) -> str:
    layers = _hidden_layers(half_gaps)
    if layer == ALL_LAYERS:
        return "all hidden layers"
    return (
        "the last hidden layer" if layer == layers[-1] else f"hidden layer {layers.index(layer) + 1} of {len(layers)}"
    )


def _origin_caveat(shown: pd.DataFrame, half_gaps: pd.DataFrame) -> str:
    layers = _hidden_layers(half_gaps)
    is_last = len(layers) > 1 and (shown.layer == layers[-1]).any()
    return " That layer sets the move, so the fault may begin earlier." if is_last else ""


def _spread_out(best: pd.DataFrame, half_gaps: pd.DataFrame) -> str:
    """Of pairs whose best layer is the same."""
    opening = "It is spread out" if best.beats_random.mean() > 0.5 else "In no particular neurons"
    about = "about " if len(best) > 1 else ""
    needed = f"{about}{best.neurons_for_half.astype(float).median():.0f} of the {best.neurons.iloc[0]} neurons"
    place = _layer_in_words(best.layer.iloc[0], half_gaps)
    return f"{opening}: to mend half of the fault, {needed} of {place} must be copied from {_TWIN}."


def _finding(half_gaps: pd.DataFrame, pairs: int) -> tuple[str, pd.DataFrame]:
    """What most pairs show, and the best rows of those that show it."""
    best = half_gaps[half_gaps.is_best]
    if 2 * len(best) < pairs:
        return f"Not found: copying even a whole layer from {_TWIN} does not mend half of the fault.", best[:0]
    handfuls = best[best.handful != ""]
    shown = handfuls if 2 * len(handfuls) > len(best) else best[best.handful == ""]
    shown = shown[shown.layer == shown.layer.mode().iloc[0]]
    caveat = _origin_caveat(shown, half_gaps)
    if not shown.handful.iloc[0]:
        return _spread_out(shown, half_gaps) + caveat, shown
    count = f"{shown.handful.str.split().str.len().median():.0f}"
    place = _layer_in_words(shown.layer.iloc[0], half_gaps)
    copied = f"{count} of the {shown.neurons.iloc[0]} in {place}"
    return f"In a few neurons: copying {copied} from {_TWIN} mends half of the fault or more.{caveat}", shown


def where_in_own_pairs(half_gaps: pd.DataFrame) -> Answer | None:
    """Of the pairs of one condition and tier."""
    pairs = half_gaps.name[half_gaps.whole_closes.notna()].nunique()
    if not pairs:
        return None
    finding, shown = _finding(half_gaps, pairs)
    agreeing = len(shown) or pairs - half_gaps.is_best.sum()
    certainty = f"that holds in {agreeing} of this run's {text.counted(pairs, 'pair')} of twins"
    needed = shown.neurons_for_half
    if needed.nunique() > 1 and needed.max() > HANDFUL:
        certainty += f", which took {needed.min():.0f} to {needed.max():.0f} neurons"
    return Answer(Question.WHERE, finding, f"{certainty}.")


def where_in_one_pair(half_gaps: pd.DataFrame, episodes: int, is_bundled: bool) -> Answer:
    certainty = f"it is one pair of twins, tested on {episodes} episodes.{NOT_OURS if is_bundled else ''}"
    if half_gaps.whole_closes.isna().all():
        return Answer(Question.WHERE, "Not found: the two policies compared do not differ clearly enough.", certainty)
    return Answer(Question.WHERE, _finding(half_gaps, 1)[0], certainty)
