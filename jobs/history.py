"""`history.json`: what each audit of a folder found, and which versions of which files it has looked at."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from detectors.errors import InputError
from jobs.output import OutputFolder

FORMAT_VERSION = 1


@dataclass
class History:
    audited: list[str] = field(default_factory=list)  # by `parts.identity`
    runs: list[dict[str, Any]] = field(default_factory=list)
    # Counts of recent runs' new rows, overall and by group, under the judge that they were taken with.
    baseline: list[dict[str, Any]] = field(default_factory=list)
    judge: str | None = None
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: OutputFolder) -> "History | None":
        if not folder.history.exists():
            return None
        try:
            stored = json.loads(folder.history.read_bytes())
            if stored["format_version"] <= FORMAT_VERSION:
                return cls(**stored)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder.history} is damaged. Remove it to start a new history.") from error
        raise InputError(f"{folder.history} was written by a newer curvescan (format {stored['format_version']}).")

    def write(self, folder: OutputFolder) -> None:
        folder.check_lock()
        folder.history.write_bytes(json.dumps(asdict(self)).encode() + b"\n")
