"""How a running job tells of itself."""

import logging

log = logging.getLogger("curvescan")


class Reporter:
    """Writes to the `curvescan` logger. The command line has its own."""

    def note(self, message: str) -> None:
        log.info(message)

    def warn(self, message: str) -> None:
        log.warning(message)

    def start(self, total: int, done: int) -> None:
        """Rows are about to be processed."""

    def advance(self, rows: int, began: float) -> None:
        """These many more are finished. Work on them began at that `time.time()`."""

    def finish(self) -> None:
        """No more will be."""
