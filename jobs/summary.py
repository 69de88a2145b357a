"""`summary.json`: counts and metrics, from the stored scores alone."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from detectors.errors import InputError
from jobs.labels import MACHINE
from jobs.output import FORMAT_VERSION, OutputFolder, State, write_json

MOST_GROUPS = 100  # of one column, largest first


def report(output: str | Path, group_by: tuple[str, ...] = ()) -> dict[str, Any]:
    """Rebuild the summary of an output folder, finished or not. Loads no model."""
    folder = OutputFolder(output)
    if not folder.store.folder.is_dir():
        raise InputError(f"{output} is not the output folder of a scan.")
    with folder.locked():
        state = folder.read_state()
        if state is None:
            raise InputError(f"{output} is not the output folder of a scan.")
        state.group_by = list(group_by) or state.group_by
        return write_summary(folder, state, rows_scored=0)


def read_scores(folder: OutputFolder) -> ds.Dataset:
    return ds.dataset(folder.store.readable_paths(), format="parquet")


def write_summary(folder: OutputFolder, state: State, rows_scored: int) -> dict[str, Any]:
    dataset = read_scores(folder)
    names = dataset.schema.names
    stored = {name.lower(): name for name in names}
    if unknown := [name for name in state.group_by if name.lower() not in stored]:
        raise InputError(f"The scores have no column {unknown[0]!r} to group by. They have: {', '.join(names)}.")
    slices = [stored[name.lower()] for name in state.group_by]
    own = names[names.index("status") :]
    scores = [name for name in own if name.startswith(("score_", "discrepancy"))]
    wanted = {"status", "n_tokens", "coverage", "perturbations", "label", *scores, *slices}
    table = dataset.to_table(columns=[name for name in names if name in wanted])

    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "complete": len(table) == state.input_rows and not state.failed_files,
        "rows": len(table),
        "rows_scored": rows_scored,
        "rows_partly_covered": pc.sum(pc.and_(pc.less(table["coverage"], 1), pc.greater(table["coverage"], 0))).as_py()
        or 0,
        "status": dict(_counts(table["status"])),
        "failed_files": state.failed_files,
        **_describe(table, scores),
    }
    if "perturbations" in own:
        summary["mean_perturbations"] = pc.mean(table["perturbations"]).as_py()
    if "label" in names:
        from detectors.metrics import length_bins

        read = table.filter(pc.greater(table["n_tokens"], 0))
        summary["by_length"] = {
            name: {"rows": int(mask.sum()), **_describe(read.filter(mask), scores)}
            for name, mask in length_bins(read["n_tokens"].to_numpy()).items()
        }
    summary["groups"] = {name: _groups(table, name, scores) for name in slices}
    summary |= {
        "settings": state.settings,
        "model_revisions": state.revisions,
        "throughput": state.throughput,
        "curvescan_version": version("curvescan"),
    }
    write_json(folder.summary_path, summary)
    return summary


def _describe(table: pa.Table, scores: list[str]) -> dict[str, Any]:
    """Mean scores and, where there are labels, metrics."""
    detectors = {column.removeprefix("score_"): column for column in scores}
    metrics = {}
    if "label" in table.column_names:
        from detectors.metrics import evaluate_scores

        labelled = table.select(["label", *scores]).filter(table["label"].is_valid())
        is_machine = np.asarray(pc.equal(labelled["label"], MACHINE), dtype=bool)
        metrics = {name: evaluate_scores(labelled[column].to_numpy(), is_machine) for name, column in detectors.items()}
    return {
        "metrics": metrics,
        "mean_scores": {name: pc.mean(table[column]).as_py() for name, column in detectors.items()},
    }


def _groups(table: pa.Table, column: str, scores: list[str]) -> dict[str, Any]:
    values = table[column].cast(pa.large_string()).fill_null("(null)")
    counts = _counts(values)
    return {
        value: {"rows": rows, **_describe(table.filter(pc.equal(values, value)), scores)}
        for value, rows in counts[:MOST_GROUPS]
    } | ({"(other)": {"rows": sum(rows for _, rows in counts[MOST_GROUPS:])}} if len(counts) > MOST_GROUPS else {})


def _counts(column: pa.ChunkedArray) -> list[tuple[str, int]]:
    pairs = [(entry["values"], entry["counts"]) for entry in pc.value_counts(column).to_pylist()]
    return sorted(pairs, key=lambda pair: (-pair[1], pair[0]))
