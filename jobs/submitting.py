"""`submit`: runs a command as a Ray job, with this copy of curvescan and the command's configuration file."""

import glob
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import detectors
import rayutils
from detectors.errors import InputError
from rayutils.submission import JobServer

SHIPPED_CONFIG = "job.yaml"
_PLACES = ("inputs", "scan_folder", "output", "cache", "ensemble", "calibration")
_WRITTEN = ("output", "cache")
_MODELS = ("scorer", "reference", "filler", "classifier", "source", "fillers")


def connect(address: str) -> JobServer:
    return JobServer(address, [Path(file).parent for file in (detectors.__file__, rayutils.__file__, __file__)])


def submit(
    address: str, arguments: Sequence[str], options: Mapping[str, Any], config: Path | None
) -> tuple[JobServer, str]:
    """`options` is what the arguments and the file come to. Returns the server, and the job's id."""
    paths, server = _local_paths(options), connect(address)
    if unseen := server.unseen(paths):
        raise InputError(f"The cluster cannot see {unseen[0]}. Use s3://, or a folder that every node has mounted.")
    with tempfile.TemporaryDirectory() as files:
        if config:
            shutil.copyfile(config, Path(files, SHIPPED_CONFIG))
        # The last --config wins.
        own = [*arguments, *["--config", SHIPPED_CONFIG] * bool(config)]
        return server, server.submit("jobs", own, Path(files) if config else None)


def _local_paths(options: Mapping[str, Any]) -> list[str]:
    """What must exist on the nodes. A job starts in a folder of its own, so a relative path cannot."""
    paths = []
    for key in (*_PLACES, *_MODELS):
        value = options.get(key) or ()
        values = [str(each) for each in (value if isinstance(value, list | tuple) else [value])]
        for name in (name for each in values for name in (each.split(",") if key in _MODELS else [each])):
            path = Path(name)
            if "://" in name or (key in _MODELS and not path.is_absolute() and not path.expanduser().is_dir()):
                continue
            if not path.is_absolute():
                raise InputError(
                    f"{name} is a path on this machine, which the cluster cannot see. Use s3://, or the full path of "
                    "a folder that every node has mounted."
                )
            above = [path, *path.parents][key in _WRITTEN :]
            paths.append(str(next(each for each in above if not glob.has_magic(str(each)))))
    return paths
