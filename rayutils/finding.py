"""From the inputs that a user names to the files that they stand for."""

import fnmatch
import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pyarrow import fs

from rayutils.errors import Refused, cause
from rayutils.formats import FORMATS, WholeText, format_named
from rayutils.storage import Location

_DATASET_METADATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}  # Hugging Face's


@dataclass
class Found:
    files: set[Location] = field(default_factory=set)
    unreadable: dict[str, str] = field(default_factory=dict)  # path, cause
    ignored: list[str] = field(default_factory=list)  # in an input folder, but not named like data


def find_files(inputs: Sequence[str], exclude: Location | None) -> Found:
    """Files, folders and patterns. In a folder, names that start with . or _ are metadata, as for Spark."""
    found = Found()
    for name in inputs:
        root, failures = Location.of(name), len(found.unreadable)
        if exclude and root.resolved() == exclude.resolved():
            raise Refused(f"{name} cannot be both an input and the output.")
        try:
            files = _on_disk(root.local, exclude, found.unreadable) if root.local else _in_store(root, exclude)
        except OSError as error:
            raise Refused(f"The input {name} cannot be listed: {cause(error)}") from error
        if files is None:
            raise Refused(f"The input {name} does not exist.")
        data = [
            file for file in files if file == root or (format_named(file.name) and file.name not in _DATASET_METADATA)
        ]
        # Beside tables, a text file is a note about them.
        data = [file for file in data if format_named(file.name) is not WholeText] or data
        others = sorted(map(str, {*files} - {*data}))
        if not data and len(found.unreadable) == failures:
            hint = f", only others such as {Location(others[0]).name}" if others else ""
            raise Refused(f"{name} holds no data files ({', '.join(FORMATS)}){hint}.")
        folders = {parent: parent.resolved() for parent in {file.parent for file in data}}
        found.files |= {folders[file.parent] / file.name for file in data}
        found.ignored += others
    found.ignored = [name for name in found.ignored if Location(name) not in found.files]
    return found


def _is_metadata(name: str, is_folder: bool) -> bool:
    return name[:1] in "._" and not (is_folder and "=" in name)


def _on_disk(path: Path, exclude: Location | None, unreadable: dict[str, str]) -> list[Location] | None:
    def note(error: OSError) -> None:
        unreadable[str(error.filename)] = cause(error)

    roots = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files, seen = [root for root in roots if not root.is_dir()], {exclude.resolved().local} if exclude else set()
    for root in filter(Path.is_dir, roots):
        for folder, folders, names in os.walk(root, onerror=note, followlinks=True):
            if (real := Path(folder).resolve()) in seen:  # the output, or a loop of links
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not _is_metadata(name, True))
            files += [Path(folder, name) for name in names if not _is_metadata(name, False)]
    located = [Location(str(file)) for file in files]
    if exclude and roots != [path]:  # a pattern may reach into the output
        located = [file for file in located if not file.is_within(exclude)]
    return located if roots else None


def _in_store(root: Location, exclude: Location | None) -> list[Location] | None:
    if root.info().type == fs.FileType.File:
        return [root]
    wildcard = re.search(r"[*?\[]", root.uri)
    folder = Location(root.uri[: wildcard.start()]).parent if wildcard else root
    pattern = root.uri[len(folder.uri) :].split("/")[1:]
    files = []
    for file in folder.files(recursive=True):
        parts = file.uri[len(folder.uri) :].split("/")[1:]
        hidden = _is_metadata(parts[-1], False) or any(_is_metadata(part, True) for part in parts[:-1])
        if not hidden and _matches(parts, pattern) and not (exclude and file.is_within(exclude)):
            files.append(file)
    return files or None


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether the path, or a folder above it, fits the pattern."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
