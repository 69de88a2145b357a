"""Messages and progress, on standard error. Text is never read as markup."""

import math
import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from jobs.reporter import Reporter

LINE_SECONDS = 10  # between progress lines, when not on a terminal


def plain(value: object, style: str = "") -> Text:
    """The value as text that can neither style nor control the terminal."""
    return Text("".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value)), style)


class Terminal(Reporter):
    def __init__(self) -> None:
        self.console = Console(stderr=True, soft_wrap=True)
        self.bar: Progress | None = None

    def note(self, message: str) -> None:
        self.console.print(plain(message))

    def warn(self, message: str) -> None:
        self.console.print(plain(message, "yellow"))

    def error(self, message: str) -> None:
        self.console.print(plain(f"Error: {message}", "red"))

    def start(self, total: int, done: int) -> None:
        self.total, self.done, self.resumed_at = total, done, done
        self.printed, self.first_work = time.time(), math.inf
        if self.console.is_terminal:
            columns = BarColumn(), MofNCompleteColumn(), TextColumn("rows  {task.description}")
            self.bar = Progress(*columns, console=self.console, refresh_per_second=2)
            self.task = self.bar.add_task("loading models", total=total, completed=done)
            self.bar.start()

    def advance(self, rows: int, began: float) -> None:
        from jobs.forecast import duration

        now = time.time()
        self.first_work = min(self.first_work, began, now)  # start-up is no guide to the time left
        self.done += rows
        rate = (self.done - self.resumed_at) / max(now - self.first_work, 1e-3)
        pace = f"{rate:,.{2 if rate < 10 else 0}f} rows/s, {duration((self.total - self.done) / rate)} left"
        if self.bar:
            self.bar.update(self.task, completed=self.done, description=pace)
        elif now - self.printed >= LINE_SECONDS or self.done == self.total:
            self.printed = now
            self.note(f"{self.done:,}/{self.total:,} rows, {pace}")

    def finish(self) -> None:
        if self.bar:
            self.bar.stop()
            self.bar = None
