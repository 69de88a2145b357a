"""`report.html`: one file without scripts or outside requests. The template escapes every value."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa

from detectors.metrics import true_positive_rates

BARS = 40
MOST_GROUPS = 12
MOST_RUNS = 60
_RATES = np.concatenate([[0], np.geomspace(0.001, 0.999, 80)])


def render(
    summary: dict[str, Any], sample: pa.Table, examples: Sequence[dict[str, Any]], runs: Sequence[dict[str, Any]]
) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"percent": percent, "count": "{:,}".format, "figure": _figure}
    scores = [name for name in sample.column_names if name not in ("label", "verdict")]
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        summary=summary,
        share=summary.get("machine_share"),
        examples=examples,
        histograms=list(filter(None, (_histogram(sample, name) for name in scores))),
        curves=list(filter(None, (_roc(sample, name) for name in scores))),
        trend=_trend([run for run in runs if run["new"]["estimate"] is not None][-MOST_RUNS:]),
        groups={column: top_groups(groups) for column, groups in summary["groups"].items()},
        sampled=len(sample) if len(sample) < summary["rows"] else None,
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
    )


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def top_groups(groups: dict[str, Any]) -> list[tuple[str, Any]]:
    """Those that surely hold the most machine text first, and then the largest."""

    def surely_machine(group: dict[str, Any]) -> float:
        share = group.get("machine_share", {})
        return (share.get("low") or 0) * share.get("judged", 0)

    described = (each for each in groups.items() if "mean_scores" in each[1])
    return sorted(described, key=lambda each: -surely_machine(each[1]))[:MOST_GROUPS]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _histogram(sample: pa.Table, column: str) -> dict[str, Any] | None:
    """Stacked bars in a box of 100 by 100, by label or else by verdict."""
    scores = sample[column].to_numpy()
    if not np.isfinite(scores).any():
        return None
    by = next((name for name in ("label", "verdict") if name in sample.column_names), None)
    kinds = np.array(sample[by].fill_null("unknown").to_pylist() if by else ["human"] * len(sample))
    edges = np.histogram_bin_edges([], BARS, tuple(np.nanquantile(scores, [0.002, 0.998])))
    counts = {
        kind: np.histogram(scores[np.isfinite(scores) & (kinds == kind)].clip(edges[0], edges[-1]), edges)[0]
        for kind in ("machine", "human", "unknown")
    }
    tops = np.cumsum(list(counts.values()), axis=0)
    scale = 100 / tops.max()
    bars = [
        (kind, round(100 * bar / BARS, 2), round(100 - top[bar] * scale, 2), round(own[bar] * scale, 2))
        for (kind, own), top in zip(counts.items(), tops, strict=True)
        for bar in np.flatnonzero(own)
    ]
    ticks = [f"{value:.3g}" for value in edges[:: BARS // 4]]
    return {"name": column.removeprefix("score_"), "by": by, "bars": bars, "width": 85 / BARS, "ticks": ticks}


def _roc(sample: pa.Table, column: str) -> dict[str, Any] | None:
    if "label" not in sample.column_names:
        return None
    scores, labels = sample[column].to_numpy(), np.array(sample["label"].to_pylist())
    human, machine = (np.sort(scores[np.isfinite(scores) & (labels == label)]) for label in ("human", "machine"))
    if not len(human) or not len(machine):
        return None
    points = zip([0, *_RATES, 1], [0, *true_positive_rates(human, machine, _RATES), 1], strict=True)
    return {
        "name": column.removeprefix("score_"),
        "points": " ".join(f"{100 * x:.2f},{100 - 100 * y:.2f}" for x, y in points),
    }


def _trend(runs: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """The share in each run's new rows, in a box of 100 by 100."""
    if len(runs) < 2:
        return None
    top = math.ceil(max(run["new"]["high"] for run in runs) * 50 + 1e-9) / 50
    marks = [
        {key: round(100 - 100 * run["new"][key] / top, 2) for key in ("low", "estimate", "high")}
        | {"x": round(100 * (place + 0.5) / len(runs), 2), "run": run}
        for place, run in enumerate(runs)
    ]
    return {"marks": marks, "top": top, "first": runs[0]["time"][:10], "last": runs[-1]["time"][:10]}
