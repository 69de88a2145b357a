"""Builds a command's options from the fields of its configuration, so that each is defined once."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

import typer

from detectors.options import Names, Options, flag
from jobs.config import read_config_file

Command = Callable[..., None]


def with_options(kind: type[Options], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """The command receives, as `options`, the keys of `--config` and over them the options that were typed."""
    specs = [spec for spec in fields(kind) if spec.metadata and spec.name not in without]

    def decorate(command: Command) -> Command:
        def run(config: Path | None, **arguments: Any) -> None:
            options = read_config_file(config, kind) if config else {}
            for spec in specs:
                value = arguments.pop(spec.name)
                if value is not None and value is not False and value != []:
                    options[spec.name] = ",".join(value) if spec.type == Names else value
            command(options=options, **arguments)

        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "options"]
        config = _parameter("config", Path | None, typer.Option(None, help="YAML file of these options."))
        generated = [_parameter(spec.name, _annotation(spec.type), _option(spec)) for spec in specs]
        run.__signature__ = inspect.Signature([*own, config, *generated])  # type: ignore[attr-defined]
        run.kind = kind  # type: ignore[attr-defined]
        run.__name__, run.__doc__, run.__annotations__ = command.__name__, command.__doc__, {}
        return run

    return decorate


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _annotation(kind: Any) -> Any:
    return list[str] | None if kind == Names else kind | None


def _option(spec: Any) -> Any:
    """Without a default of its own, so that an option that was not typed can come from the file."""
    stated = spec.default not in (None, "", ()) and spec.default is not False
    return typer.Option(
        None,
        flag(spec.name),
        *["-o"] * (spec.name == "output"),
        help=spec.metadata["help"] + f" Default: {spec.default}." * stated,
        metavar="A,B" if spec.type == Names else None,
        rich_help_panel=spec.metadata["group"],
        show_default=False,
    )
