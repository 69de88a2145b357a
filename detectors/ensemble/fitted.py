"""A fitted ensemble, and its folder: `ensemble.json` and `weights.safetensors`."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from scipy.special import expit

from detectors.ensemble.heads import Head
from detectors.ensemble.members import Matrix
from detectors.errors import InputError, first_line
from detectors.needs import Floats

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS = "ensemble.json", "weights.safetensors"
_TOP = "(top)"


@dataclass(frozen=True)
class Stack:
    heads: dict[str, Head]  # by member
    top: Head
    stacks_probabilities: bool  # whether the top reads the heads' probabilities, or their logits

    def member_logits(self, matrices: Sequence[Matrix]) -> Floats:
        return np.column_stack([head.logits(each) for head, each in zip(self.heads.values(), matrices, strict=True)])

    def logits(self, matrices: Sequence[Matrix]) -> Floats:
        return self.top.logits(top_features(self.member_logits(matrices), self.stacks_probabilities))


def top_features(member_logits: Floats, as_probabilities: bool) -> Floats:
    return expit(member_logits) if as_probabilities else member_logits


@dataclass(frozen=True)
class FittedEnsemble:
    stack: Stack
    settings: dict[str, Any]  # those that its features depend on
    revisions: dict[str, str]  # of its hub models

    def files(self) -> dict[str, bytes]:
        """By name, in the order to write them. The description holds a digest of the weights."""
        heads = self.stack.heads | {_TOP: self.stack.top}
        weights = safetensors.numpy.save({name: np.append(head.weights, head.bias) for name, head in heads.items()})
        description = {
            "format_version": FORMAT_VERSION,
            "members": list(self.stack.heads),
            "stacks_probabilities": self.stack.stacks_probabilities,
            "settings": self.settings,
            "revisions": self.revisions,
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
        }
        return {WEIGHTS: weights, DESCRIPTION: json.dumps(description, indent=2).encode() + b"\n"}

    @property
    def digest(self) -> str:
        return hashlib.sha1(self.files()[DESCRIPTION]).hexdigest()

    @classmethod
    def load(cls, folder: str) -> "FittedEnsemble":
        path = Path(folder).expanduser()
        try:
            description, weights = json.loads((path / DESCRIPTION).read_bytes()), (path / WEIGHTS).read_bytes()
            if description["format_version"] > FORMAT_VERSION:
                raise ValueError(f"it was written by a newer curvescan (format {description['format_version']})")
            if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
                raise ValueError(f"{WEIGHTS} is damaged, or belongs to another fit")
            heads = {name: Head(row[:-1], float(row[-1])) for name, row in safetensors.numpy.load(weights).items()}
            members = {name: heads[name] for name in description["members"]}
            stack = Stack(members, heads[_TOP], description["stacks_probabilities"])
            return cls(stack, description["settings"], description["revisions"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"--ensemble {folder} is not a usable output of `fit`: {first_line(error)}") from error
