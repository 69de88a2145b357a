"""The output folder of a scan: its parts, its state, and the rules that keep stored scores safe."""

import fcntl
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from detectors.errors import InputError
from detectors.options import flag
from rayutils.atomic import written_atomically
from rayutils.parts import PartStore, file_key

FORMAT_VERSION = 1


@dataclass
class State:
    """What the stored scores were made from, and with."""

    settings: dict[str, Any]  # all that can change a stored row
    revisions: dict[str, str]
    files: list[str]  # of the last run
    input_rows: int
    group_by: list[str]
    failed_files: dict[str, str]
    throughput: dict[str, Any] = field(default_factory=dict)  # of the last run that scored rows
    format_version: int = FORMAT_VERSION


class OutputFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.store = PartStore(self.path / "scores", self.path / "set-aside")
        self.summary_path = self.path / "summary.json"
        self._state_path = self.path / "state.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One run at a time. The lock dies with its process, so a crash blocks nothing."""
        created, lock = not self.path.exists(), self.path / ".lock"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            handle = lock.open("a")
        except OSError as error:
            raise InputError(f"Cannot write to the output folder {self.path}: {error.strerror}.") from error
        with handle:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another run is using {self.path}.") from None
            try:
                yield
            finally:
                if created and list(self.path.iterdir()) == [lock]:  # a refused run leaves nothing
                    lock.unlink()
                    self.path.rmdir()

    def read_state(self) -> State | None:
        if not self._state_path.exists():
            if self.summary_path.exists() or any(self.store.folder.glob("*")):
                raise InputError(f"{self.path} holds results without curvescan's state.json. Choose another --output.")
            return None
        try:
            stored = json.loads(self._state_path.read_bytes())
            if stored["format_version"] <= FORMAT_VERSION:
                return State(**stored)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._state_path} is damaged or not curvescan's. Choose another --output.") from error
        raise InputError(f"{self.path} was written by a newer curvescan (format {stored['format_version']}).")

    def write_state(self, state: State) -> None:
        write_json(self._state_path, asdict(state))

    def check_resumable(self, stored: State, wanted: State, unreadable: Sequence[str]) -> None:
        """Refuse a run that would mix scores of two kinds, or push the scores of another corpus out of view."""
        advice = "Choose another --output, or pass --overwrite to discard them."
        for name, value in wanted.settings.items():
            if stored.settings.get(name, value) != value:
                before, now = (_shown(each) for each in (stored.settings[name], value))
                raise InputError(f"{self.path} holds scores made with {flag(name)} {before}, not {now}. {advice}")
        for name, revision in wanted.revisions.items():
            if stored.revisions.get(name) != revision:
                raise InputError(f"The model {name} has changed since the scores in {self.path} were made. {advice}")
        in_view = {part.file_key for part in self.store.parts()}
        for path in sorted({*stored.files} - {*wanted.files, *unreadable}):
            if file_key(path) in in_view and Path(path).exists():
                raise InputError(f"{self.path} holds the scores of {path}, which is not among the inputs. {advice}")


def write_json(path: Path, value: Any) -> None:
    with written_atomically(path) as file:
        file.write(json.dumps(value, indent=2, allow_nan=False).encode() + b"\n")


def digest(*values: Any) -> str:
    """A short name for a folder or file that was made from these JSON values."""
    return hashlib.sha1(json.dumps(values, sort_keys=True).encode()).hexdigest()[:10]


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(value) or "(none)"
    return "(unset)" if value is None else str(value)
