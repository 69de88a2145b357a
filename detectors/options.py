"""Dataclass fields that double as command-line options and configuration keys."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from detectors.errors import InputError

# Given as a sequence or as one comma-separated string; held as a tuple.
Names = tuple[str, ...]


def option(
    default: Any,
    help: str,
    group: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: Names = (),
) -> Any:
    """A field with its help text, its heading in `--help`, and the values it allows."""
    return field(default=default, metadata={"help": help, "group": group, "low": low, "high": high, "choices": choices})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Normalises and checks the `option` fields of a subclass."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if value is None or not spec.metadata:
                continue
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            if spec.type == Names:
                names = value if isinstance(value, Iterable) and not isinstance(value, str) else str(value).split(",")
                value = tuple(dict.fromkeys(filter(None, (str(name).strip() for name in names))))
            low, high, choices = (spec.metadata[key] for key in ("low", "high", "choices"))
            if choices and value not in choices:
                raise InputError(f"{flag(spec.name)} must be one of {', '.join(choices)}; got {value!r}.")
            if low is not None and not value >= low:
                raise InputError(f"{flag(spec.name)} must be at least {low}; got {value}.")
            if high is not None and not value <= high:
                raise InputError(f"{flag(spec.name)} must be at most {high}; got {value}.")
            self._set(spec.name, value)

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
