"""`scan`: scores the rows of a corpus that its output folder does not hold yet."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from detectors.errors import CurvescanError, InputError
from detectors.plan import find_checkpoints, inspect_models, plan
from detectors.request import Request
from jobs.columns import Layout, lay_out
from jobs.config import JobConfig
from jobs.execution import Execution, as_curvescan_errors
from jobs.forecast import NOTHING_TO_DO, describe_cost, forecast
from jobs.output import OutputFolder, State
from jobs.reporter import Reporter
from jobs.summary import write_summary
from jobs.throughput import Meter
from rayutils.files import list_inputs
from rayutils.units import Unit, cut, estimated_bytes, sources_of

# A job this long, on hardware with room for a choice of pool sizes, first measures their costs on a few units.
TRIAL_ABOVE_SECONDS = 3600
TRIAL_UNITS = 4


class IncompleteScan(CurvescanError):
    """Some files could not be read. The rest are scored, and `summary` is what was written."""

    def __init__(self, summary: dict[str, Any]) -> None:
        failed = summary["failed_files"]
        super().__init__(
            f"{len(failed)} file(s) could not be read, and the others are scored: {', '.join(list(failed)[:5])}"
        )
        self.summary = summary


def scan(
    inputs: JobConfig | str | Path | Sequence[str | Path] | None = None,
    output: str | Path | None = None,
    *,
    reporter: Reporter | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score a corpus on Ray and return its summary. Takes a `JobConfig`, or inputs, output and its options."""
    config = JobConfig.of(inputs, output, options)
    with as_curvescan_errors():
        job = _Scan(config, reporter or Reporter())
        with nullcontext() if config.dry_run else job.folder.locked():
            return job.run()


class _Scan:
    def __init__(self, config: JobConfig, reporter: Reporter) -> None:
        self.config, self.reporter = config, reporter
        self.request = Request.of(config)
        self.folder = OutputFolder(config.output)
        added = self.request.join.schema
        listing = list_inputs(config.inputs, exclude=self.folder.path)
        if any(Path(file.path).parent == self.folder.store.folder.resolve() for file in listing.files):
            raise InputError(f"The scores in {config.output} cannot be an input of a scan into the same folder.")
        slices = [name for name in config.group_by if name != "source_file"]
        self.layout, self.listing = lay_out(listing, config, slices, reserved=added.names)
        for field in self.layout.schema:
            if field.name in slices and pa.types.is_nested(field.type):
                raise InputError(f"--group-by {field.name}: the column holds {field.type}, not plain values.")
        self.schema = pa.schema([*self.layout.schema, *added])

    def run(self) -> dict[str, Any]:
        config, folder, files = self.config, self.folder, self.listing.files
        stored = folder.read_state()
        if config.overwrite or not folder.store.all_parts():
            stored = None
        checkpoints = find_checkpoints(self.request, stored.revisions if stored else None)
        revisions = {name: checkpoint.revision for name, checkpoint in checkpoints.items()}
        if self.request.ensemble:
            revisions[str(config.ensemble)] = self.request.ensemble.digest
        state = State(
            settings=self.request.settings.fingerprint() | _column_settings(self.layout, config),
            revisions=revisions,
            files=[file.path for file in files],
            input_rows=sum(file.rows for file in files),
            group_by=list(config.group_by),
            failed_files=dict(self.listing.unreadable),
            throughput=stored.throughput if stored else {},
        )
        if stored:
            folder.check_resumable(stored, state, list(self.listing.unreadable))
        gaps = folder.store.gaps(files) if stored else [Unit(file, 0, file.rows) for file in files if file.rows]

        execution = None
        if gaps:
            stages = plan(self.request, inspect_models(self.request, checkpoints))
            execution = Execution(stages, config, config, self.reporter)
        self._announce(state, gaps)
        with ExitStack() as stack:
            if execution:
                stack.enter_context(execution.on_hardware())
                self.reporter.note(describe_cost(execution, gaps))
            if config.dry_run:
                return forecast(execution, gaps, self.layout) if execution else NOTHING_TO_DO
            if execution:
                stack.enter_context(execution.ready())
            self._prepare_folder(state, resuming=bool(stored))
            rows_scored = self._score(execution, gaps, state) if execution else 0

        folder.write_state(state)
        summary = write_summary(folder, state, rows_scored)
        if state.failed_files:
            raise IncompleteScan(summary)
        return summary

    def _announce(self, state: State, gaps: list[Unit]) -> None:
        pending = sum(gap.rows for gap in gaps)
        self.reporter.note(f"{state.input_rows:,} rows in {len(state.files):,} file(s); {pending:,} to score")
        if ignored := self.listing.ignored:
            self.reporter.warn(f"Not scanned: {len(ignored):,} file(s) not named like Parquet, such as {ignored[0]}")
        for path, reason in state.failed_files.items():
            self.reporter.warn(f"Cannot read {path}: {reason}")

    def _prepare_folder(self, state: State, resuming: bool) -> None:
        """In an order that leaves the folder consistent after a crash at any point."""
        self.folder.summary_path.unlink(missing_ok=True)
        if not resuming:
            self.folder.store.clear()
        self.folder.write_state(state)
        if rows := self.folder.store.align(self.listing.files, self.schema):
            where = self.folder.store.set_aside
            self.reporter.warn(f"Moved the scores of {rows:,} rows, whose files are gone or unreadable, to {where}")

    def _score(self, execution: Execution, gaps: list[Unit], state: State) -> int:
        job_bytes = sum(map(estimated_bytes, gaps))
        units = cut(gaps, execution.unit_bytes(job_bytes), self.config.unit_rows)
        has_choice = len(execution.groups) > 1 and any(pool.actors > 1 for pool in execution.pools())
        long = execution.estimated_seconds(job_bytes) / execution.workers > TRIAL_ABOVE_SECONDS
        trial = TRIAL_UNITS if has_choice and long and len(units) > TRIAL_UNITS else 0

        meter = Meter([group.name for group in execution.groups])
        self.reporter.start(state.input_rows, state.input_rows - sum(gap.rows for gap in gaps))
        try:
            if trial:
                self._commit_all(execution, units[:trial], state, meter, trial=True)
                execution.costs = meter.busy.tolist() if meter.rows else execution.costs
            self._commit_all(execution, units[trial:], state, meter)
        finally:
            self.reporter.finish()
        state.throughput = meter.throughput()
        return meter.rows

    def _commit_all(
        self, execution: Execution, units: list[Unit], state: State, meter: Meter, trial: bool = False
    ) -> None:
        with closing(execution.stream(sources_of(units, self.layout.columns, self.layout.shape), trial)) as parcels:
            for parcel in parcels:
                unit = units[parcel.index]
                if parcel.table is not None:
                    self.folder.store.commit(unit, parcel.table)
                    meter.count(unit.rows, parcel)
                elif unit.file.path not in state.failed_files:
                    state.failed_files[unit.file.path] = str(parcel.error)
                    self.reporter.warn(f"Cannot read {unit.file.path}: {parcel.error}")
                self.reporter.advance(unit.rows, parcel.began)


def _column_settings(layout: Layout, config: JobConfig) -> dict[str, Any]:
    return {
        "text_column": layout.text,
        "id_column": layout.id,
        "label_column": config.label_column or "label",
        "machine_label": sorted(layout.coding.machine),
        "keep": sorted(layout.kept),
    }
