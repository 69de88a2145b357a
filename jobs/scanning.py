"""`scan`: scores the rows of a corpus that its output folder does not hold yet."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from detectors.errors import CurvescanError, InputError
from detectors.plan import find_checkpoints, inspect_models, plan
from detectors.request import Request
from detectors.stages.judge import VERDICT, Judge
from jobs.columns import Layout, dialect_of, find, lay_out, list_corpus
from jobs.config import JobConfig, Reporting, shared_options
from jobs.execution import Execution, as_curvescan_errors, result_of
from jobs.forecast import NOTHING_TO_DO, describe_cost, forecast
from jobs.output import OutputFolder, State, encode_schema, stored_schema
from jobs.reporter import Reporter
from jobs.reporting import write_reports
from jobs.throughput import Meter
from rayutils.parcels import Parcel
from rayutils.storage import Location
from rayutils.units import Bundle, Unit, bundle, cut, estimated_bytes, sources_of

# A job this long, on hardware with room for a choice of pool sizes, first measures their costs on a few units.
TRIAL_ABOVE_SECONDS = 3600
TRIAL_UNITS = 4
MOST_CRASHES = 20, 0.01  # rows, and share of the rows: beyond both, the fault is not in the documents


class IncompleteScan(CurvescanError):
    """Some files could not be read. The rest are scored, and `summary` is what was written."""

    def __init__(self, summary: dict[str, Any]) -> None:
        failed = summary["failed_files"]
        first = ": ".join(next(iter(failed.items())))
        super().__init__(f"{len(failed)} file(s) could not be read, and the others are scored. The first is {first}")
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
    if config.max_share is not None:
        raise InputError("--max-share raises alerts, which is the work of `audit`.")
    with Scan.opened(config, reporter or Reporter()) as job:
        if config.dry_run:
            return job.forecast()
        rows_scored = job.run()
        summary = write_reports(job.folder, job.state, job.judge, rows_scored)
    if summary["failed_files"]:
        raise IncompleteScan(summary)
    return summary


class Scan:
    @classmethod
    @contextmanager
    def opened(cls, config: JobConfig, reporter: Reporter, judged: bool = True) -> Iterator["Scan"]:
        """A job that has been checked and planned, and holds its folder. Nothing has been changed yet."""
        with as_curvescan_errors():
            request, folder = Request.of(config, surveyed=not config.vectors), OutputFolder(config.output)
            with nullcontext() if config.dry_run else folder.locked():
                yield cls(config, request, folder, reporter, judged)

    def __init__(
        self, config: JobConfig, request: Request, folder: OutputFolder, reporter: Reporter, judged: bool
    ) -> None:
        self.config, self.request, self.folder, self.reporter = config, request, folder, reporter
        listing = list_corpus(config, folder.location, folder.read_outlines(dialect_of(config)))
        if any(file.format.location.parent == folder.store.folder.resolved() for file in listing.files):
            raise InputError(f"The scores in {config.output} cannot be an input of a scan into the same folder.")
        added = [*request.schema.names, *VERDICT.names]
        # The output's own columns can be grouped by too, unless the input has one of that name.
        slices = [
            name
            for name in config.group_by
            if name not in ("source_file", *added) or any(find(file, name) for file in listing.files)
        ]
        self.layout, self.listing = lay_out(listing, config, slices, reserved=added)
        for field in self.layout.schema:
            if field.name in slices and pa.types.is_nested(field.type):
                raise InputError(f"--group-by {field.name}: the column holds {field.type}, not plain values.")

        stored, files = folder.read_state(), self.listing.files
        self.stored = stored if not config.overwrite and folder.store.all_parts() else None
        self.checkpoints = find_checkpoints(request, self.stored.revisions if self.stored else None)
        self.judge: Judge | None = request.judge(self.checkpoints) if judged else None
        revisions = {name: checkpoint.revision for name, checkpoint in self.checkpoints.items()}
        self.state = State(
            settings=request.settings.fingerprint() | _column_settings(self.layout, config),
            revisions=revisions | ({"ensemble": request.cascade.ensemble.digest} if request.cascade else {}),
            schema=encode_schema(pa.schema([*self.layout.schema, *request.schema])),
            score=request.calibrated_score(self.checkpoints) if request.settings.detectors else None,
            fpr=self.judge.fpr if self.judge else None,
            files={file.path: file.version for file in files},
            inputs=[Location.of(name).uri for name in config.inputs],
            input_rows=sum(file.rows for file in files),
            reporting=asdict(Reporting(**shared_options(config, Reporting))),
            failed_files=dict(self.listing.unreadable),
            throughput=self.stored.throughput if self.stored else {},
        )
        if self.stored:
            folder.check_resumable(self.stored, self.state, list(self.listing.unreadable))
        self.gaps = (
            folder.store.gaps(files) if self.stored else [Unit(file, 0, file.rows) for file in files if file.rows]
        )

    def forecast(self) -> dict[str, Any]:
        with ExitStack() as stack:
            execution = self._execution(stack)
            return forecast(execution, self.gaps, self.layout) if execution else NOTHING_TO_DO

    def run(self, before_scoring: Callable[[], None] = lambda: None) -> int:
        """Returns the number of rows scored."""
        with ExitStack() as stack:
            if execution := self._execution(stack):
                stack.enter_context(execution.ready())
            self._prepare_folder()
            before_scoring()
            rows_scored = self._score(execution) if execution else 0
        self.folder.write_state(self.state)
        return rows_scored

    def _execution(self, stack: ExitStack) -> Execution | None:
        execution = None
        if self.gaps:
            stages = plan(self.request, inspect_models(self.request, self.checkpoints), self.judge)
            execution = Execution(stages, self.config, self.config, self.reporter)
        state, pending = self.state, sum(gap.rows for gap in self.gaps)
        self.reporter.note(f"{state.input_rows:,} rows in {len(state.files):,} file(s); {pending:,} to score")
        if ignored := self.listing.ignored:
            self.reporter.warn(f"Not scanned: {len(ignored):,} file(s) not named like the data, such as {ignored[0]}")
        for path, reason in state.failed_files.items():
            self.reporter.warn(f"Cannot read {path}: {reason}")
        if execution:
            stack.enter_context(execution.on_hardware())
            self.reporter.note(describe_cost(execution, self.gaps))
        return execution

    def _prepare_folder(self) -> None:
        """In an order that leaves the folder consistent after a crash at any point."""
        folder = self.folder
        folder.withdraw_reports()
        if not self.stored:
            folder.store.clear()
        folder.write_state(self.state, self.judge)
        folder.write_outlines(dialect_of(self.config), self.listing.files)
        if rows := folder.store.align(self.listing.files):
            self.reporter.warn(
                f"Moved the scores of {rows:,} rows, whose files are gone or unreadable, to {folder.store.set_aside}"
            )
        folder.conform(self.state, self.judge)

    def _score(self, execution: Execution) -> int:
        job_bytes, unit_rows = sum(map(estimated_bytes, self.gaps)), self.config.unit_rows
        size = execution.unit_bytes(job_bytes)
        bundles = bundle(cut(self.gaps, size, unit_rows), 0 if unit_rows else size)
        has_choice = len(execution.groups) > 1 and any(pool.actors > 1 for pool in execution.pools())
        long = execution.estimated_seconds(job_bytes) / execution.workers > TRIAL_ABOVE_SECONDS
        trial = TRIAL_UNITS if has_choice and long and len(bundles) > TRIAL_UNITS else 0

        meter = Meter([group.name for group in execution.groups])
        self.reporter.start(self.state.input_rows, self.state.input_rows - sum(gap.rows for gap in self.gaps))
        try:
            if trial:
                self._commit_all(execution, bundles[:trial], meter, trial=True)
                execution.costs = meter.busy.tolist() if meter.rows else execution.costs
            self._commit_all(execution, bundles[trial:], meter)
        finally:
            self.reporter.finish()
        self.state.throughput = meter.throughput()
        return meter.rows

    def _commit_all(self, execution: Execution, bundles: list[Bundle], meter: Meter, trial: bool = False) -> None:
        def sources(places: list[int]) -> Any:
            return sources_of([bundles[place] for place in places], self.layout.columns, self.layout.shape)

        schema = stored_schema(self.state, self.judge)
        with closing(execution.stream(len(bundles), sources, trial)) as parcels:
            for parcel in parcels:
                self._note_faults(parcel, meter)
                table, units = result_of(parcel, schema), bundles[parcel.index]
                self.folder.check_lock()
                for unit in units:
                    if unit.file.path not in parcel.errors:
                        own = table.filter(pc.equal(table["source_file"], unit.file.path)) if units[1:] else table
                        self.folder.store.commit(unit, own.sort_by("source_row") if parcel.lost else own)
                meter.count(len(table), parcel)
                self.reporter.advance(sum(unit.rows for unit in units), parcel.began)

    def _note_faults(self, parcel: Parcel, meter: Meter) -> None:
        for path, reason in parcel.errors.items():
            if path not in self.state.failed_files:
                self.state.failed_files[path] = reason
                self.reporter.warn(f"Cannot read {path}: {reason}")
        for row in parcel.lost:
            self.reporter.warn(
                f"Row {row['source_row'][0]} of {row['source_file'][0]} crashes its actor, and is left unscored"
            )
        if meter.crashes + len(parcel.lost) > max(MOST_CRASHES[0], MOST_CRASHES[1] * meter.rows):
            raise CurvescanError("Actors die on too many documents, which is often a lack of memory.")


def _column_settings(layout: Layout, config: JobConfig) -> dict[str, Any]:
    return {
        "text_column": layout.text,
        "id_column": layout.id,
        "label_column": config.label_column or "label",
        "machine_label": sorted(layout.coding.machine),
        "keep": sorted(layout.kept),
        "delimiter": config.delimiter,
        "encoding": config.encoding,
    }
