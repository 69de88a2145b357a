"""`audit`: a scan, and then a comparison of the new rows with earlier ones and with a limit."""

import functools
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from detectors.drift import ALERT_LEVEL, NAMING_LEVEL, Count, has_risen, moved_groups
from detectors.errors import InputError
from detectors.share import ShareEstimator
from detectors.stages.judge import Judge
from jobs.config import JobConfig
from jobs.history import History
from jobs.output import stored_schema
from jobs.reporter import Reporter
from jobs.reporting import write_reports
from jobs.reporting.tally import Tally, slice_columns
from jobs.scanning import IncompleteScan, Scan
from rayutils.parts import Part, identity

BASELINE_RUNS = 30
REMEMBERED_GROUPS = 2000  # of one column in one run: the largest, and as many of the most flagged
NAMED_GROUPS = 10

Counts = dict[str, Any]  # `rows`, `all`, and `groups` by column and name


def audit(
    inputs: JobConfig | str | Path | Sequence[str | Path] | None = None,
    output: str | Path | None = None,
    *,
    reporter: Reporter | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Like `scan`. The summary's `audit` holds this run, whose `alerts` is empty if all is well."""
    config = JobConfig.of(inputs, output, options)
    with Scan.opened(config, reporter or Reporter()) as job:
        if job.judge is None:
            raise InputError("An audit needs verdicts: use a preset, or give these detectors a --calibration.")
        if config.dry_run:
            return job.forecast()
        # Rows that a plain scan left here are the past. The history is written before any row, so that rows stay new
        # until an audit has finished with them.
        if (history := History.read(job.folder)) is None:
            pending = {gap.file.path for gap in job.gaps}
            history = History([_name(*identity(*each)) for each in job.state.files.items() if each[0] not in pending])
        rows_scored = job.run(before_scoring=functools.partial(history.write, job.folder))
        _compare(job, job.judge, history)
        summary = write_reports(job.folder, job.state, job.judge, rows_scored, history)
        history.write(job.folder)
    if summary["failed_files"]:
        raise IncompleteScan(summary)
    return summary


def _compare(job: Scan, judge: Judge, history: History) -> None:
    """Adds this run to the history."""
    schema, state = stored_schema(job.state, judge), job.state
    slices = slice_columns(schema, job.config.group_by)

    def count(parts: list[Part], by: Sequence[str]) -> Counts:
        return _counts(Tally(parts, schema, by, only_counts=True))

    audited, parts = set(history.audited), job.folder.store.parts()
    old = [part for part in parts if _name(part.file_key, part.version) in audited]
    new = count([part for part in parts if _name(part.file_key, part.version) not in audited], slices)
    # Counts under another threshold, or by other columns, do not compare. The stored rows then stand for the past.
    stale = history.judge != (taken_with := f"{judge.identity} {slices}")
    past = count(old, slices if stale else ())
    if stale:
        history.baseline, history.judge = [past] * bool(past["all"].judged), taken_with

    estimator = ShareEstimator(judge, job.config.assumed_tpr)
    whole, tonight = past["all"].plus(new["all"]), new["all"]
    shares = {
        "corpus": estimator.share(whole.flagged, whole.judged, past["rows"] + new["rows"]),
        "new": estimator.share(tonight.flagged, tonight.judged, new["rows"]),
    }
    rises, moved = _rises(history.baseline, new)
    alerts = [*_excesses(shares, job.config.max_share), *rises]
    now = datetime.now(UTC).isoformat(timespec="seconds")
    history.runs.append({"time": now, "fpr": judge.fpr, **shares, "alerts": alerts, "moved": moved})
    if tonight.judged:
        history.baseline = [*history.baseline, new | {"rose": bool(rises)}][-BASELINE_RUNS:]
    # A file that is away keeps its place, and is not new when it returns.
    away = {_name(part.file_key, part.version) for part in job.folder.store.all_parts()} & audited
    history.audited = sorted(
        away | {_name(*identity(*each)) for each in state.files.items() if each[0] not in state.failed_files}
    )


def _excesses(shares: dict[str, Any], limit: float | None) -> list[dict[str, str]]:
    """On the first night the new rows are the whole corpus, which is said once."""
    places = {"corpus": "the corpus"} | ({"new": "the new rows"} if shares["new"] != shares["corpus"] else {})
    return [
        {
            "kind": f"max_share_{key}",
            "message": f"At least {low:.1%} of {place} is machine text; the limit is {limit:.1%}.",
        }
        for key, place in places.items()
        if limit is not None and (low := shares[key]["low"] or 0) > limit
    ]


def _rises(baseline: list[Counts], new: Counts) -> tuple[list[dict[str, str]], list[dict[str, Any]]]:
    """Alerts, and the groups that moved. Nights that rose are no baseline, until no others are left."""
    calm = [run for run in baseline if not run.get("rose")] or baseline
    overall = functools.reduce(Count.plus, (Count(*run["all"]) for run in calm), Count())
    alerts, moved = [], []
    if rose := has_risen(overall, new["all"]):
        message = f"{new['all'].rate:.1%} of the new rows are flagged, against {overall.rate:.1%} before."
        alerts.append({"kind": "rise", "message": message})
    for column, now in new["groups"].items():
        before: dict[str, Count] = {}
        for name, count in (each for run in calm for each in run["groups"][column].items()):
            before[name] = before.get(name, Count()).plus(Count(*count))
        level = NAMING_LEVEL if rose else ALERT_LEVEL / len(new["groups"])
        for name, earlier, count in moved_groups(before, now, overall, level)[:NAMED_GROUPS]:
            moved.append({"column": column, "group": name, "before": earlier._asdict(), "now": count._asdict()})
            message = f"{column} {name}: {count.flagged:,} of {count.judged:,} new rows are flagged ({count.rate:.1%})"
            alerts.append({"kind": "group_rise", "message": f"{message}, against {earlier.rate:.1%} before."})
    return alerts, moved


def _counts(tally: Tally) -> Counts:
    def by_name(column: str | None) -> dict[str, Count]:
        tops = (tally.sums[column].sort_by([(key, "descending")])[:REMEMBERED_GROUPS] for key in ("judged", "flagged"))
        return {
            row["group"]: Count(row["judged"], row["flagged"])
            for top in tops
            for row in top.to_pylist()
            if row["judged"]
        }

    return {
        "rows": tally.rows,
        "all": by_name(None).get("", Count()),
        "groups": {name: by_name(name) for name in tally.slices},
    }


def _name(file_key: str, version: str) -> str:
    return f"{file_key}-{version}"
