"""`report`: the summary and the page, from stored scores."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from detectors.errors import InputError
from detectors.stages.judge import Judge
from jobs.config import ReportConfig
from jobs.execution import as_curvescan_errors
from jobs.history import History
from jobs.output import OutputFolder, State, earlier_scan, stored_schema, write_json
from jobs.reporting.examples import flagged_examples
from jobs.reporting.page import render
from jobs.reporting.summary import summarise
from jobs.reporting.tally import Tally, slice_columns


def report(output: str | Path, **options: Any) -> dict[str, Any]:
    """Rebuild the reports of an output folder, finished or not, at another `fpr` if one is given. Loads no model."""
    config = ReportConfig(**options)
    with as_curvescan_errors(), earlier_scan(output) as (folder, state):
        judge = folder.judge(state, config.calibration, config.fpr)
        if config.assumed_tpr and not judge:
            raise InputError(f"--assumed-tpr needs verdicts, and the scores in {output} have no calibration.")
        state.fpr = judge.fpr if judge else None
        state.reporting |= {name: value for name, value in asdict(config).items() if value and name in state.reporting}
        slice_columns(stored_schema(state, judge), state.reporting["group_by"])
        folder.withdraw_reports()
        folder.write_state(state, judge)
        folder.conform(state, judge)
        return write_reports(folder, state, judge, rows_scored=0)


def write_reports(
    folder: OutputFolder, state: State, judge: Judge | None, rows_scored: int, history: History | None = None
) -> dict[str, Any]:
    schema, parts, history = stored_schema(state, judge), folder.store.parts(), history or History.read(folder)
    tally = Tally(parts, schema, slice_columns(schema, state.reporting["group_by"]))
    summary = summarise(tally, state, judge, rows_scored)
    runs = history.runs if history else []
    if runs:
        summary["audit"] = runs[-1]
    examples = flagged_examples([(parts[part], row) for _, part, row in tally.strongest], folder, state)
    folder.page.write_bytes(render(summary, tally.sample, examples, runs).encode(errors="replace"))
    write_json(folder.summary, summary)
    return summary
