"""`filter`: writes a scanned corpus again, without its flagged documents or with only them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detectors.errors import InputError
from detectors.stages.judge import MACHINE, UNKNOWN, Judge
from jobs.config import FilterConfig
from jobs.execution import as_curvescan_errors
from jobs.output import OutputFolder, State, earlier_scan
from rayutils.files import InputFile, describe
from rayutils.finding import find_files
from rayutils.parts import Part, identity
from rayutils.storage import Location

DONE = "_SUCCESS"


def filter_corpus(scan_folder: str | Path, output: str | Path | None = None, **options: Any) -> dict[str, int]:
    """Each input file keeps its format, columns and place under the output. Returns the counts of rows."""
    config = FilterConfig(output=str(output or ""), **options)
    if not config.output:
        raise InputError("--output is required.")
    with as_curvescan_errors(), earlier_scan(scan_folder) as (folder, state):
        judge, target = folder.judge(state, config.calibration, config.fpr), Location.of(config.output)
        if judge is None:
            raise InputError(f"The scores in {scan_folder} have no verdicts. Pass --calibration.")
        _check_target(target, folder, state)
        files = _unchanged_files(folder, state)
        parts = defaultdict(list)
        for part in folder.store.parts():
            parts[part.file_key, part.version].append(part)

        counts = dict.fromkeys(("rows", "written", "flagged", "unknown"), 0)
        for file, name in zip(files, _relative_names([file.path for file in files]), strict=True):
            flagged, unknown = _verdicts(parts[identity(file.path, file.version)], judge)
            kept = flagged if config.only_flagged else ~flagged & ~(unknown & config.drop_unknown)
            file.format.copy_rows(kept, target / name)
            if file.format.location.stamp() != file.version:
                (target / name).delete()
                raise InputError(f"{file.path} changed while it was being copied. Scan it again.")
            for key, rows in zip(counts, (file.rows, kept.sum(), flagged.sum(), unknown.sum()), strict=True):
                counts[key] += int(rows)
        (target / DONE).write_bytes(b"")
    return counts


def _check_target(target: Location, folder: OutputFolder, state: State) -> None:
    if target.info().is_file or target.files(recursive=True):
        raise InputError(f"--output {target} is not empty. Name a new folder: filter never writes over anything.")
    if target.is_within(folder.store.folder) or any(map(target.is_within, map(Location, state.inputs))):
        raise InputError(
            f"--output {target} is inside the corpus or its scores, where it would be read as part of them."
        )


def _unchanged_files(folder: OutputFolder, state: State) -> list[InputFile]:
    """All are checked before any is written."""
    for path, reason in state.failed_files.items():
        raise InputError(f"The scan is incomplete, so a copy would lose rows: {path}: {reason}")
    known, files = folder.read_outlines(state.dialect), []
    for path, version in state.files.items():
        file = describe(Location(path), state.dialect, known)
        if isinstance(file, str):
            raise InputError(f"{path} has gone or changed since it was scored: {file}")
        if file.version != version:
            raise InputError(f"{path} has changed since it was scored. Run the scan again, which scores only that.")
        files.append(file)
    if added := {each.uri for each in find_files(state.inputs, folder.location).files} - {*state.files}:
        raise InputError(f"The corpus has changed since it was scored: {min(added)} is new. Run the scan again.")
    if gaps := folder.store.gaps(files):
        raise InputError(f"The scan is incomplete: {sum(gap.rows for gap in gaps):,} rows have no score. Run it again.")
    return files


def _verdicts(parts: Sequence[Part], judge: Judge) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row of a file is flagged, and whether it is unknown."""
    verdicts = [judge.judge(part.read())["verdict"].to_numpy(zero_copy_only=False) for part in parts]
    flagged, unknown = (
        np.concatenate([np.zeros(0, bool), *(each == kind for each in verdicts)]) for kind in (MACHINE, UNKNOWN)
    )
    return flagged, unknown


def _relative_names(paths: Sequence[str]) -> list[str]:
    """Below the folder that they share, which never swallows a Hive partition."""
    parts = [Location(path).path.strip("/").split("/") for path in paths]
    shared = os.path.commonprefix([each[:-1] for each in parts])  # noqa: RUF071
    depth = next((place for place, name in enumerate(shared) if "=" in name), len(shared))
    return ["/".join(each[depth:]) for each in parts]
