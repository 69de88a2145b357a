"""The `submit` command."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from detectors.errors import InputError
from jobs.cli.tables import print_line
from jobs.cli.terminal import Terminal, plain
from jobs.config import read_config_file

SUBMITTED = ("scan", "audit", "report", "filter", "calibrate", "fit", "generate", "experiment")


def submit(
    context: typer.Context,
    address: Annotated[str, typer.Option(metavar="URL", help="The cluster's dashboard, as http://127.0.0.1:8265.")],
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND ...", show_default=False)] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id, and leave it running.")] = False,
    follow: Annotated[str | None, typer.Option(metavar="ID", help="Follow a job that is already there.")] = None,
    status: Annotated[str | None, typer.Option(metavar="ID", help="Show how a job stands.")] = None,
    stop: Annotated[str | None, typer.Option(metavar="ID", help="Stop a job. What it has scored stays.")] = None,
) -> None:
    """Run a command as a Ray job, follow its log, and exit with its code."""
    if sum(map(bool, (command, follow, status, stop))) != 1:
        raise InputError(
            "Give one of: a command after --, such as `-- scan IN --output OUT`; --follow; --status; --stop."
        )
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    from jobs import submitting
    from jobs.execution import as_curvescan_errors

    with as_curvescan_errors():
        if command:
            server, job = submitting.submit(address, command, *_parsed(context, command))
            Terminal().note(f"Submitted. To stop it: curvescan submit --address {address} --stop {job}")
        else:
            server, job = submitting.connect(address), str(follow or status or stop)
        if stop:
            print_line(f"Stopping {job}." if server.stop(job) else f"{job} had already ended.")
        elif status:
            word, code = server.status(job)
            print_line(word + f", exit code {code}" * (code is not None))
        elif detach:
            print(job)
        else:
            try:
                raise typer.Exit(server.follow(job, _show))
            except KeyboardInterrupt:
                Terminal().error(f"No longer following, but the job goes on. See --follow {job} and --stop {job}.")
                raise typer.Exit(1) from None


def _parsed(context: typer.Context, command: list[str]) -> tuple[dict[str, Any], Path | None]:
    """The options of the inner command, so that a mistake is found here and not in a log; and its file of them."""
    if command[0] not in SUBMITTED:
        raise InputError(f"{command[0]!r} cannot be submitted. These can: {', '.join(SUBMITTED)}.")
    group: Any = context.find_root().command
    inner = group.commands[command[0]]
    typed = inner.make_context(command[0], command[1:]).params
    config = Path(typed["config"]) if typed["config"] else None
    given = {name: value for name, value in typed.items() if value}
    return (read_config_file(config, inner.callback.kind) if config else {}) | given, config


def _show(log: str) -> None:
    sys.stdout.write("\n".join(plain(line).plain for line in log.split("\n")))
    sys.stdout.flush()
