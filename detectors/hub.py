"""Turns a model's name into files on this machine, at one revision."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub

from detectors.errors import InputError, first_line

_SETUP_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
_WEIGHT_FORMATS = ["model*.safetensors", "pytorch_model*.bin"]  # in order of preference


@dataclass(frozen=True)
class Checkpoint:
    """A model at a fixed revision: a hub commit, or a digest of the files of a folder."""

    name: str
    revision: str
    folder: str | None = None

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> "Checkpoint":
        """Resolve a folder or hub name, keeping to a hub `revision` if one is given. Fetches no weights."""
        folder = Path(name).expanduser()
        if folder.is_dir():
            if not (folder / "config.json").is_file():
                raise InputError(f"The folder {name} holds no model: it has no config.json.")
            stats = [(file.name, file.stat()) for file in sorted(folder.iterdir()) if file.is_file()]
            listing = [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats]
            return cls(name, hashlib.sha1(repr(listing).encode()).hexdigest(), str(folder.resolve()))
        if revision:
            return cls(name, revision)
        try:
            return cls(name, Path(huggingface_hub.hf_hub_download(name, "config.json")).parent.name)
        except (OSError, ValueError) as error:
            raise InputError(
                f"The model {name!r} is not a folder, and the Hugging Face hub did not supply it: {first_line(error)}"
            ) from error

    def setup_files(self) -> Path:
        """A folder with the model's configuration and tokenizer."""
        return self._fetch(_SETUP_FILES)

    def has_weights(self) -> bool:
        return any(any(self.setup_files().glob(weights)) for weights in _WEIGHT_FORMATS)

    def all_files(self) -> Path:
        """A folder with the weights too. The hub client's file locks let many processes ask at once."""
        for weights in _WEIGHT_FORMATS:
            folder = self._fetch([*_SETUP_FILES, weights])
            if any(folder.glob(weights)):
                return folder
        raise InputError(f"The model {self.name} has no PyTorch weights ({' or '.join(_WEIGHT_FORMATS)}).")

    def _fetch(self, patterns: list[str]) -> Path:
        if self.folder:
            return Path(self.folder)
        try:
            return _snapshot(self.name, self.revision, tuple(patterns))
        except OSError as error:
            raise InputError(f"The model {self.name} could not be fetched: {first_line(error)}") from error


@functools.cache
def _snapshot(name: str, revision: str, patterns: tuple[str, ...]) -> Path:
    download = huggingface_hub.snapshot_download
    return Path(download(name, revision=revision, allow_patterns=list(patterns), ignore_patterns=["*/*"]))


@dataclass(frozen=True)
class Model:
    """A checkpoint with the facts that planning needs."""

    checkpoint: Checkpoint
    parameters: int
    flops_per_token: float  # of the matrix products, for a token of input
    context: int
    layers: int
    saved_dtype: str

    def weight_bytes(self, precision: str, on_gpu: bool) -> float:
        """Roughly. `auto` holds two sets of weights, and a GPU holds the exact set as narrow as it was saved."""
        exact = 2 if on_gpu and self.saved_dtype in ("bfloat16", "float16") else 4
        both = exact if on_gpu and self.saved_dtype == "bfloat16" else exact + 2
        return 1.15 * self.parameters * {"auto": both, "float32": exact, "bfloat16": 2}[precision]
