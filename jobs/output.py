"""The output folder of a scan: its parts, its state, and the rules that keep stored scores safe."""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from detectors import calibration
from detectors.errors import InputError
from detectors.options import flag
from detectors.stages.judge import VERDICT, Judge, without_verdicts
from rayutils import locks
from rayutils.files import InputFile
from rayutils.formats import Dialect, Parquet
from rayutils.formats.base import Outline
from rayutils.parts import PartStore, file_key
from rayutils.storage import Location

FORMAT_VERSION = 2


@dataclass
class State:
    """What the stored scores were made from, and with."""

    settings: dict[str, Any]  # all that can change a stored score
    revisions: dict[str, str]
    schema: str  # of the parts, without the columns of a verdict
    score: dict[str, Any] | None  # what a calibration must have been made for
    fpr: float | None  # of the verdicts, if there are any
    files: dict[str, str]  # of the last run, with their versions
    inputs: list[str]  # as they were named, but absolute
    input_rows: int
    reporting: dict[str, Any]
    failed_files: dict[str, str]
    throughput: dict[str, Any] = field(default_factory=dict)  # of the last run that scored rows
    format_version: int = FORMAT_VERSION

    @property
    def dialect(self) -> Dialect:
        return Dialect(*(self.settings[name] for name in ("text_column", "delimiter", "encoding")))


class OutputFolder:
    def __init__(self, path: str | Path) -> None:
        self.location = Location.of(path)
        self.store = PartStore(self.location / "scores", self.location / "set-aside")
        self.summary, self.page = self.location / "summary.json", self.location / "report.html"
        self.history = self.location / "history.json"
        self._state, self._outlines = self.location / "state.json", self.location / "outlines.json"
        self.check_lock: locks.Check = lambda: None

    @contextmanager
    def locked(self) -> Iterator[None]:
        with locks.locked(self.location) as self.check_lock:
            yield

    def read_state(self) -> State | None:
        if not self._state.exists():
            ours = (self.summary, self.page, self.history, self._outlines, self.location / calibration.FILE)
            if any(each.exists() for each in ours) or self.store.folder.files():
                raise InputError(
                    f"{self.location} holds results without curvescan's state.json. Choose another --output."
                )
            return None
        try:
            stored = json.loads(self._state.read_bytes())
            if stored["format_version"] == FORMAT_VERSION:
                return State(**stored)
            age = "a newer" if stored["format_version"] > FORMAT_VERSION else "an unreleased"
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._state} is damaged or not curvescan's. Choose another --output.") from error
        raise InputError(f"{self.location} was written by {age} curvescan (format {stored['format_version']}).")

    def write_state(self, state: State, judge: Judge | None = None) -> None:
        """With a copy of the judge's calibration, so that the folder can be judged again by itself."""
        self.check_lock()
        if judge and not self._state.exists():
            write_json(self._state, asdict(state) | {"fpr": None})  # which marks the folder as ours
        if judge:
            (self.location / calibration.FILE).write_bytes(judge.calibration.to_bytes())
        write_json(self._state, asdict(state))

    def judge(self, state: State, other: str | None = None, fpr: float | None = None) -> Judge | None:
        """That of the stored verdicts, or one with another calibration or rate."""
        if other:
            chosen = calibration.Calibration.load(other)
            chosen.check_fits(state.score or {"detectors": None})
        elif state.fpr:
            chosen = calibration.Calibration.from_bytes((self.location / calibration.FILE).read_bytes())
        elif fpr:
            raise InputError(f"--fpr needs --calibration: the scores in {self.location} have none.")
        else:
            return None
        return Judge.of(chosen, fpr or state.fpr or chosen.fpr)

    def conform(self, state: State, judge: Judge | None) -> None:
        """Give every stored row the state's column types and the judge's verdict."""
        self.store.conform(stored_schema(state, judge), judge.judge if judge else without_verdicts)

    def withdraw_reports(self) -> None:
        for report in (self.summary, self.page):
            report.delete()

    def read_scores(self, columns: Sequence[str] | None = None) -> pa.Table:
        """All at once, for jobs of a bounded size."""
        tables = [part.read(columns) for part in self.store.parts()]
        return pa.concat_tables(tables or [self.store.schema().empty_table()])

    def read_outlines(self, dialect: Dialect) -> dict[tuple[str, str], Outline]:
        """Of the input files that must be read whole to be outlined. Only a cache."""
        try:
            stored = json.loads(self._outlines.read_bytes())
            schemas = list(map(decode_schema, stored["schemas"]))
            files = stored["files"] if stored["dialect"] == asdict(dialect) else []
            return {(path, version): Outline(schemas[at], (rows,), (size,)) for path, version, at, rows, size in files}
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def write_outlines(self, dialect: Dialect, files: Sequence[InputFile]) -> None:
        schemas: dict[str, int] = {}
        entries = [
            (file.path, file.version, schemas.setdefault(encode_schema(schema), len(schemas)), *rows, *sizes)
            for file in files
            for schema, rows, sizes in [file.outline]
            if not isinstance(file.format, Parquet)
        ]
        if entries:
            stored = {"format_version": FORMAT_VERSION, "dialect": asdict(dialect), "schemas": list(schemas)}
            self._outlines.write_bytes(json.dumps(stored | {"files": entries}).encode())

    def check_resumable(self, stored: State, wanted: State, unreadable: Sequence[str]) -> None:
        """Refuse a run that would mix scores of two kinds, or push the scores of another corpus out of view."""
        advice = "Choose another --output, or pass --overwrite to discard them."
        for name, value in wanted.settings.items():
            if stored.settings.get(name, value) != value:
                before, now = (_shown(each) for each in (stored.settings[name], value))
                raise InputError(f"{self.location} holds scores made with {flag(name)} {before}, not {now}. {advice}")
        for name, revision in wanted.revisions.items():
            if stored.revisions.get(name) != revision:
                raise InputError(f"{name} has changed since the scores in {self.location} were made. {advice}")
        in_view = {part.file_key for part in self.store.parts()}
        for path in sorted({*stored.files} - {*wanted.files, *unreadable}):
            if file_key(path) in in_view and Location(path).exists():
                raise InputError(f"{self.location} holds the scores of {path}, which is not among the inputs. {advice}")


@contextmanager
def earlier_scan(path: str | Path) -> Iterator[tuple[OutputFolder, State]]:
    """The folder of an earlier run, locked."""
    folder = OutputFolder(path)
    if not (folder.location / "state.json").exists():
        raise InputError(f"{path} is not the output folder of a scan.")
    with folder.locked():
        state = folder.read_state()
        assert state
        yield folder, state


def stored_schema(state: State, judge: Judge | None) -> pa.Schema:
    """Its metadata names the judge, so a part shows by itself whether its verdicts are current."""
    scores = decode_schema(state.schema)
    return pa.schema([*scores, *VERDICT], {"curvescan.judge": judge.identity}) if judge else scores


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(encoded: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))


def write_json(path: Path | Location, value: Any) -> None:
    Location.of(path).write_bytes(json.dumps(value, indent=2, allow_nan=False).encode() + b"\n")


def digest(*values: Any) -> str:
    """A short name for a folder or file that was made from these JSON values."""
    return hashlib.sha1(json.dumps(values, sort_keys=True).encode()).hexdigest()[:10]


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(value) or "(none)"
    return "(unset)" if value is None else str(value)
