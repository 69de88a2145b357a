"""How well scores separate machine text from human text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from detectors.needs import Floats

FALSE_POSITIVE_RATES = {"tpr_at_1pct_fpr": 0.01, "tpr_at_5pct_fpr": 0.05}
_Z_95 = 1.959964


def evaluate_scores(scores: Floats, is_machine: NDArray[np.bool_]) -> dict[str, Any]:
    """Rows without a score are left out. Tied scores fall on one side of a threshold together."""
    scored = np.isfinite(scores)
    human, machine = (np.sort(scores[scored & rows]) for rows in (~is_machine, is_machine))
    counts = {"n_human": len(human), "n_machine": len(machine)}
    if not all(counts.values()):
        undefined = dict.fromkeys(["auroc", "auroc_interval", "pr_auc", *FALSE_POSITIVE_RATES])
        return undefined | counts | {"note": "needs scored rows of both classes"}
    below, not_above = (np.searchsorted(human, machine, side) for side in ("left", "right"))
    auroc = float(below.sum() + not_above.sum()) / (2 * len(human) * len(machine))
    caught = len(machine) - np.searchsorted(machine, machine)
    return {
        "auroc": auroc,
        "auroc_interval": auroc_interval(auroc, *counts.values()),
        "pr_auc": float((caught / (caught + len(human) - below)).mean()),
        **{name: float(true_positive_rates(human, machine, rate)) for name, rate in FALSE_POSITIVE_RATES.items()},
        **counts,
    }


def true_positive_rates(human: Floats, machine: Floats, rates: Any) -> Any:
    """The most that can be caught within each false-positive rate below 1. The scores must be sorted."""
    thresholds = human[len(human) - 1 - np.floor(np.multiply(rates, len(human)) + 1e-9).astype(int)]
    return 1 - np.searchsorted(machine, thresholds, "right") / len(machine)


def auroc_interval(auroc: float, human: int, machine: int) -> list[float]:
    """A 95% score interval: the true values from which `auroc` is under 1.96 standard errors away.

    The error is Hanley and McNeil's, made symmetric in the classes. Unlike a bootstrap, this keeps a width when a
    small sample happens to separate perfectly.
    """

    def excess(true: float) -> float:
        spread = 1 + ((human + machine) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        return (auroc - true) ** 2 - _Z_95**2 * true * (1 - true) * spread / (human * machine)

    inside = min(max(auroc, 1e-12), 1 - 1e-12)
    return [float(brentq(excess, inside, end)) if excess(end) > 0 > excess(inside) else end for end in (0.0, 1.0)]


def length_bins(lengths: NDArray[Any], count: int = 3) -> dict[str, NDArray[np.bool_]]:
    """Masks of about equal size, named by the range of lengths in them."""
    if not len(lengths):
        return {}
    bins = np.searchsorted(np.quantile(lengths, np.arange(1, count) / count), lengths)
    masks = [bins == index for index in np.unique(bins)]
    return {f"{lengths[mask].min()}-{lengths[mask].max()}": mask for mask in masks}
