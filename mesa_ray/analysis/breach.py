"""The breach threshold: the λ at which `old_basin_pref` first crosses 1."""

from typing import Any

import numpy as np
import pandas as pd

from mesa_ray.analysis.intervals import MIN_FOR_INTERVAL, STABLE_SHARE, bootstrap_weights, mean, weighted_means

BREACH_LEVEL = 1.0


def first_crossing(lambdas: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """For each row of curves [rows, λ]: infinity if it never crosses, and its first λ if it starts above.

    Missing points are stepped over.
    """
    crossing = np.full(len(curves), np.inf)
    last_lambda, last_pref = np.full((2, len(curves)), np.nan)
    for mix, pref in zip(lambdas, curves.T):
        with np.errstate(invalid="ignore", divide="ignore"):
            between = last_lambda + (mix - last_lambda) * (BREACH_LEVEL - last_pref) / (pref - last_pref)
        crosses = (pref > BREACH_LEVEL) & np.isinf(crossing)
        crossing[crosses] = np.where(np.isnan(last_pref), mix, between)[crosses]
        last_lambda, last_pref = np.where(np.isnan(pref), [last_lambda, last_pref], [np.full_like(pref, mix), pref])
    return crossing


def breach_threshold(policies: pd.DataFrame) -> dict[str, Any]:
    """For the axis A policies of one tier and condition."""
    by_seed = policies.pivot(index="seed", columns="lambda", values="old_basin_pref")
    lambdas, prefs = by_seed.columns.to_numpy(float), by_seed.to_numpy(float)
    curve = mean(prefs)
    breach = first_crossing(lambdas, curve[None])[0]
    # Between these two λ the mean curve crosses. Beyond the sampled ones, the ends of the scale stand in.
    above = int(np.argmax(np.append(curve > BREACH_LEVEL, True)))
    bracket = np.concatenate([[0], lambdas, [1]])[above : above + 2]

    # Resampling says nothing of a point that only one or two seeds have, however many the others have.
    seeds_at = np.isfinite(prefs).sum(0)
    interval = never = at_first = in_bracket = None
    if seeds_at[max(above - 1, 0) : above + 1].min() >= MIN_FOR_INTERVAL:
        resampled = first_crossing(lambdas, weighted_means(bootstrap_weights(len(prefs)), prefs))
        interval = np.quantile(resampled, [0.025, 0.975], method="inverted_cdf")
        never, at_first = np.isinf(resampled).mean(), (resampled == lambdas[0]).mean()
        in_bracket = (np.searchsorted(lambdas, resampled) == above).mean()
    settled = in_bracket is not None and in_bracket >= STABLE_SHARE
    finer: Any = np.linspace(bracket[0], bracket[1], 5)[1:-1].round(6) if settled and bracket[0] < bracket[1] else []
    return {
        "tier": policies.tier.iloc[0].lower(),
        "condition": policies.condition.iloc[0],
        "lambda_breach": breach,
        "upper_bound": bool(above == 0),
        "interval": interval,
        "share_never_crossing": never,
        "share_upper_bound": at_first,
        "n_seeds": len(prefs),
        "lambdas": lambdas,
        "seeds_at_each_lambda": seeds_at,
        "bracket": bracket,
        "share_in_bracket": in_bracket,
        "more_seeds_needed": not settled,
        "next_lambdas": finer,
        "per_seed": [
            {
                "seed": seed,
                "lambda_breach": value,
                "upper_bound": bool(own[np.isfinite(own)][0] > BREACH_LEVEL),
                "has_every_lambda": bool(np.isfinite(own).all()),
            }
            for seed, value, own in zip(by_seed.index, first_crossing(lambdas, prefs), prefs)
        ],
    }


def breach_thresholds(policies: pd.DataFrame) -> list[dict[str, Any]]:
    curves = policies[policies.axis == "A"].groupby(["condition", "tier"], sort=False)
    return [breach_threshold(curve) for _, curve in curves]
