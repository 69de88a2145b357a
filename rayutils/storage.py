"""Files on this machine or in an S3-compatible store, behind one interface."""

import functools
import hashlib
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
from pyarrow import fs

from rayutils.errors import Refused

S3 = "s3://"
ATTEMPTS = 8  # of a request that meets a transient error, with growing pauses


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path, or `s3://bucket/key`."""

    uri: str

    @classmethod
    def of(cls, name: "str | os.PathLike[str] | Location") -> "Location":
        name = str(name)
        if "://" not in name:
            return cls(str(Path(name).expanduser().absolute()))
        if not name.lower().startswith(S3):
            raise Refused(f"{name.partition('://')[0]}:// is not supported: use a local path or s3://.")
        if "@" in name[len(S3) :].partition("/")[0] or "endpoint_override=" in name:
            raise Refused("An s3:// path takes no keys or options: set AWS_ENDPOINT_URL and the usual AWS variables.")
        return cls(S3 + name[len(S3) :].rstrip("/"))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri.rstrip('/')}/{name}")

    @property
    def local(self) -> Path | None:
        return None if self.uri.startswith(S3) else Path(self.uri)

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    @property
    def path(self) -> str:
        """As `filesystem` knows it."""
        return self.uri.removeprefix(S3)

    @property
    def filesystem(self) -> fs.FileSystem:
        if not self.uri.startswith(S3):
            return fs.LocalFileSystem()
        variable = os.environ.get
        endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
        return _s3(self.path.partition("/")[0], endpoint, variable("AWS_REGION") or variable("AWS_DEFAULT_REGION"))

    def resolved(self) -> "Location":
        return Location(str(self.local.resolve())) if self.local else self

    def is_within(self, folder: "Location") -> bool:
        return (self.resolved() / "").uri.startswith((folder.resolved() / "").uri)

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def files(self, recursive: bool = False) -> dict["Location", fs.FileInfo]:
        """The files in this folder, if it exists."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))
        prefix = "" if self.local else S3
        return {Location(prefix + info.path): info for info in found if info.is_file}

    def open(self) -> pa.NativeFile:
        file = self.filesystem.open_input_file(self.path)
        return file if self.local else pa.PythonFile(_Retrying(file), "r")

    def stamp(self) -> str:
        """Changes when the file does: a store's digest of it, or else its size, time and last bytes."""
        with self.filesystem.open_input_file(self.path) as file:
            size = file.size()
            if not self.local:
                return hashlib.sha1(f"{size} {file.metadata().get('ETag')}".encode()).hexdigest()
            tail = file.read_at(min(size, 4096), max(size - 4096, 0))
        return hashlib.sha1(f"{size} {self.info().mtime_ns} ".encode() + tail).hexdigest()

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read(file.size())

    def write_bytes(self, content: bytes) -> None:
        with self.written() as file:
            file.write(content)

    @contextmanager
    def written(self, draft: "Location | None" = None) -> Iterator[BinaryIO]:
        """The file appears whole or not at all: by renaming a draft, or in a store by finishing one upload."""
        if not self.local:
            with tempfile.TemporaryFile() as spool:
                with open(spool.fileno(), "wb", closefd=False) as file:
                    yield file
                size = os.fstat(spool.fileno()).st_size
                content = mmap.mmap(spool.fileno(), size, access=mmap.ACCESS_READ) if size else b""
                with self.filesystem.open_output_stream(self.path, compression=None) as upload:
                    upload.write(content)  # in one call: closing after an interrupted loop would publish a stump
            return
        path = Path((draft or self.parent / f".{self.name}.draft").uri)
        self.local.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("wb") as handle:
                with open(handle.fileno(), "wb", closefd=False) as file:  # which the caller's wrappers may close
                    yield cast(BinaryIO, file)
                os.fsync(handle.fileno())
            path.replace(self.local)
        finally:
            path.unlink(missing_ok=True)

    def move(self, target: "Location") -> None:
        """In a store this is a copy and a deletion, so a crash may leave both."""
        if target.local:
            target.local.parent.mkdir(parents=True, exist_ok=True)
        if target != self:
            self.filesystem.move(self.path, target.path)

    def copy(self, target: "Location") -> None:
        with self.open() as source, target.written() as file:
            shutil.copyfileobj(source, file)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path)


class _Retrying:
    """Arrow does not retry a short read: it fails on fitting the store's error into the read's buffer."""

    def __init__(self, file: pa.NativeFile) -> None:
        self.file = file

    def __getattr__(self, name: str) -> Any:
        if name == "read_buffer":  # which Arrow would prefer to `read`
            raise AttributeError(name)
        return getattr(self.file, name)

    def read(self, size: int | None = None) -> bytes:
        for attempt in range(ATTEMPTS - 1):
            try:
                return self.file.read(size)
            except OSError as error:
                if "Failed to flush response stream" not in str(error):
                    raise
            time.sleep(0.025 * 2**attempt)
        return self.file.read(size)


@functools.cache
def _s3(bucket: str, endpoint: str | None, region: str | None) -> fs.FileSystem:
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        retry_strategy=fs.AwsDefaultS3RetryStrategy(ATTEMPTS),
        request_timeout=60,
        allow_delayed_open=True,  # a small object is then one request
    )
