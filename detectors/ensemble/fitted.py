"""A fitted ensemble, and its folder: `ensemble.json` and `weights.safetensors`."""

import hashlib
import itertools
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from scipy.special import expit

from detectors.ensemble.gates import Gate
from detectors.ensemble.heads import Head
from detectors.errors import InputError, first_line
from detectors.needs import Floats

FORMAT_VERSION = 4
DESCRIPTION, WEIGHTS = "ensemble.json", "weights.safetensors"
_HIDDEN = "(hidden "


@dataclass(frozen=True)
class Tier:
    """Members of about one cost. Its top reads their log-odds and those of all earlier tiers."""

    name: str
    members: tuple[str, ...]
    gate: Gate  # to the next tier, in a cascade
    reached: float  # by this share of the human passages of the fit


@dataclass(frozen=True)
class Stack:
    tiers: tuple[Tier, ...]  # cheapest first
    heads: dict[str, Head]  # by member
    tops: tuple[Head, ...]  # by tier
    stacks_probabilities: bool  # whether a top reads the heads' probabilities, or their log-odds
    usual_length: float = 0  # of a passage of the fit, in characters; 0 if length does not count

    def members_up_to(self, tier: int) -> list[str]:
        return [name for each in self.tiers[: tier + 1] for name in each.members]

    def tier_logits(self, tier: int, member_logits: Floats, lengths: np.ndarray) -> Floats:
        logits = self.tops[tier].logits(top_features(member_logits, self.stacks_probabilities))
        return logits * sureness(lengths, self.usual_length)


def sureness(lengths: np.ndarray, usual: float) -> Floats:
    """Members average over a passage, so a short one's log-odds are noisier. They are shrunk to the usual noise."""
    return np.sqrt(np.minimum(lengths / usual, 1)) if usual else np.ones(len(lengths))


def top_features(member_logits: Floats, as_probabilities: bool) -> Floats:
    return expit(member_logits) if as_probabilities else member_logits


@dataclass(frozen=True)
class FittedEnsemble:
    stack: Stack
    settings: dict[str, Any]  # those that its features depend on
    revisions: dict[str, str]  # of its hub models
    passage_words: int  # 0 if it reads whole texts as they are
    languages: list[str]  # that it was fitted on

    def files(self) -> dict[str, bytes]:
        """By name, in the order to write them. The description holds a digest of the weights."""
        heads = self.stack.heads | {f"(top {tier})": top for tier, top in enumerate(self.stack.tops)}
        tensors = {name: np.concatenate([head.weights, np.array([head.bias])]) for name, head in heads.items()}
        for name, head in heads.items():
            tensors |= {f"{_HIDDEN}{depth}) {name}": layer for depth, layer in enumerate(head.hidden)}
        weights = safetensors.numpy.save(
            {name: np.ascontiguousarray(each, np.float32) for name, each in tensors.items()}
        )
        description = {
            "format_version": FORMAT_VERSION,
            "tiers": list(map(asdict, self.stack.tiers)),
            "stacks_probabilities": self.stack.stacks_probabilities,
            "usual_length": self.stack.usual_length,
            "settings": self.settings,
            "revisions": self.revisions,
            "passage_words": self.passage_words,
            "languages": self.languages,
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
        }
        return {WEIGHTS: weights, DESCRIPTION: json.dumps(description, indent=2).encode() + b"\n"}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha1(self.files()[DESCRIPTION]).hexdigest()

    @classmethod
    def load(cls, folder: str) -> "FittedEnsemble":
        path = Path(folder).expanduser()
        try:
            description, weights = json.loads((path / DESCRIPTION).read_bytes()), (path / WEIGHTS).read_bytes()
            if description["format_version"] != FORMAT_VERSION:
                raise ValueError(
                    f"it has format {description['format_version']}, and this curvescan reads {FORMAT_VERSION}"
                )
            if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
                raise ValueError(f"{WEIGHTS} is damaged, or belongs to another fit")
            tensors = safetensors.numpy.load(weights)
            heads = {
                name: Head(row[:-1].astype(np.float64), row[-1].astype(np.float64), _hidden_layers(tensors, name))
                for name, row in tensors.items()
                if not name.startswith(_HIDDEN)
            }
            tiers = tuple(
                Tier(**tier | {"members": tuple(tier["members"]), "gate": Gate(**tier["gate"])})
                for tier in description["tiers"]
            )
            tops = tuple(heads.pop(f"(top {tier})") for tier in range(len(tiers)))
            stack = Stack(tiers, heads, tops, description["stacks_probabilities"], description["usual_length"])
            return cls(stack, *(description[key] for key in ("settings", "revisions", "passage_words", "languages")))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"--ensemble {folder} is not a usable output of `fit`: {first_line(error)}") from error


def _hidden_layers(tensors: dict[str, np.ndarray], name: str) -> tuple[np.ndarray, ...]:
    keys = (f"{_HIDDEN}{depth}) {name}" for depth in itertools.count())
    return tuple(tensors[key] for key in itertools.takewhile(tensors.__contains__, keys))
