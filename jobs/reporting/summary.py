"""`summary.json`: counts, shares and metrics, from the stored scores alone."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.metrics import evaluate_scores, length_bins
from detectors.share import ShareEstimator
from detectors.stages.judge import Judge
from jobs import __version__
from jobs.output import FORMAT_VERSION, State
from jobs.reporting.tally import Tally

LARGEST_GROUPS, MOST_FLAGGED_GROUPS = 100, 20  # of one column


def summarise(tally: Tally, state: State, judge: Judge | None, rows_scored: int) -> dict[str, Any]:
    estimator = ShareEstimator(judge, state.reporting["assumed_tpr"]) if judge else None
    whole = (tally.sums[None].to_pylist() or [dict.fromkeys(tally.sums[None].column_names, 0)])[0]
    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "complete": tally.rows == state.input_rows and not state.failed_files,
        "rows": tally.rows,
        "rows_scored": rows_scored,
        "rows_partly_covered": tally.partly_covered,
        **{
            name: dict(sorted(counts.items(), key=lambda each: (-each[1], each[0])))
            for name, counts in tally.counts.items()
        },
        "failed_files": state.failed_files,
        **_describe(tally, whole, tally.labelled, estimator),
    }
    if judge and estimator:
        summary["machine_share"] |= estimator.assumptions(whole["flagged"], whole["judged"])
        calibration = judge.calibration
        summary["calibration"] = {
            "fpr": judge.fpr,
            "score": calibration.column,
            "languages": calibration.languages,
            "human_texts": len(calibration.human),
            "machine_texts": len(calibration.machine),
            "digest": calibration.digest,
        }
    if "perturbations" in tally.means:
        summary["mean_perturbations"] = _mean(whole, "perturbations")
    if (labelled := tally.labelled) is not None:
        tokens = labelled["n_tokens"].to_numpy()
        summary["by_length"] = {}
        for name, mask in length_bins(tokens[tokens > 0]).items():
            rows = np.flatnonzero(tokens)[mask]
            summary["by_length"][name] = {"rows": len(rows), "metrics": _metrics(tally, labelled, rows)}
        if judge:
            is_machine, judged, flagged = (labelled[name].to_numpy() for name in ("is_machine", "judged", "flagged"))
            classes = {"human": judged & ~is_machine, "machine": judged & is_machine}
            summary["flagged_by_label"] = {
                name: float(flagged[rows].mean()) for name, rows in classes.items() if rows.any()
            }
    return summary | {
        "groups": {name: _groups(tally, name, estimator) for name in tally.slices},
        "settings": state.settings,
        "model_revisions": state.revisions,
        "throughput": state.throughput,
        "curvescan_version": __version__,
    }


def _describe(
    tally: Tally, sums: dict[str, Any], labelled: pa.Table | None, estimator: ShareEstimator | None
) -> dict[str, Any]:
    share = {"machine_share": estimator.share(sums["flagged"], sums["judged"], sums["rows"])} if estimator else {}
    return share | {
        "metrics": {} if labelled is None else _metrics(tally, labelled, slice(None)),
        "mean_scores": {column.removeprefix("score_"): _mean(sums, column) for column in tally.scores},
    }


def _metrics(tally: Tally, labelled: pa.Table, rows: np.ndarray | slice) -> dict[str, Any]:
    is_machine = labelled["is_machine"].to_numpy()[rows].astype(bool)
    return {
        name.removeprefix("score_"): evaluate_scores(labelled[name].to_numpy()[rows], is_machine)
        for name in tally.scores
    }


def _mean(sums: dict[str, Any], column: str) -> float | None:
    return sums[f"sum {column}"] / sums[f"count {column}"] if sums[f"count {column}"] else None


def _groups(tally: Tally, column: str, estimator: ShareEstimator | None) -> dict[str, Any]:
    """The largest groups, and those with the most flagged rows."""
    sums = tally.sums[column].sort_by([("rows", "descending"), ("group", "ascending")])
    rest = sums[LARGEST_GROUPS:].filter(pc.field("flagged") > 0).sort_by([("flagged", "descending")])
    shown = [*sums[:LARGEST_GROUPS].to_pylist(), *rest[:MOST_FLAGGED_GROUPS].to_pylist()]
    if tally.labelled is not None:
        names = pa.array([each["group"] for each in shown], pa.large_string())
        places = pc.index_in(tally.labelled[f"group {column}"], names).fill_null(len(shown)).to_numpy()
        order = np.argsort(places.astype(np.uint8), kind="stable")
        light = tally.labelled.select(["is_machine", *tally.scores])
        starts = np.cumsum([0, *np.bincount(places, minlength=len(shown))])
    groups = {}
    for place, each in enumerate(shown):
        labelled = None if tally.labelled is None else light.take(order[starts[place] : starts[place + 1]])
        groups[each["group"]] = {"rows": each["rows"]} | _describe(tally, each, labelled, estimator)
    others = tally.rows - sum(each["rows"] for each in shown)
    return groups | ({"(other)": {"rows": others}} if others else {})
