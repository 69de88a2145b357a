"""Ray's Jobs API. The token comes from where Ray looks: RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token."""

import json
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rayutils.errors import Failed, Refused, cause
from rayutils.session import environment, silenced
from rayutils.visible import MISSING

POLL_SECONDS = 0.5, 5  # at first, and at most
PATIENCE_SECONDS = 300  # with a head that has stopped answering


class JobServer:
    def __init__(self, address: str, packages: Sequence[Path]) -> None:
        """Each job gets a copy of the packages."""
        from ray.job_submission import JobSubmissionClient

        url = urlsplit(address)
        if url.scheme not in ("http", "https") or not url.hostname or url.username or url.password:
            raise Refused("--address must be the dashboard's URL, such as http://127.0.0.1:8265.")
        self.address, self.packages = address, packages
        with self._asking():
            self.client = JobSubmissionClient(address)

    def submit(self, module: str, arguments: Sequence[str], files: Path | None = None) -> str:
        """Runs `python -m module` in a copy of `files`. No variable is sent: Ray shows those to all in clear text."""
        shipped = {"py_modules": list(map(str, self.packages)), "excludes": ["__pycache__"]}
        with self._asking():
            return self.client.submit_job(
                entrypoint=shlex.join(["python", "-u", "-m", module, *arguments]),
                runtime_env=shipped | ({"working_dir": str(files)} if files else {}),
            )

    def unseen(self, paths: Sequence[str]) -> list[str]:
        """Those that some node of the cluster does not have."""
        log: list[str] = []
        if not paths or not self.follow(self.submit("rayutils.visible", paths), log.append):
            return []
        for line in "".join(log).splitlines():
            if line.startswith(MISSING):
                return json.loads(line.removeprefix(MISSING))
        raise Failed(f"The cluster cannot run curvescan: {' '.join(''.join(log).split())[-300:]}")

    def status(self, job: str) -> tuple[str, int | None]:
        """Ray's word for it, and once it has ended its exit code."""
        with self._asking():
            details = self.client.get_job_info(job)
        if not details.status.is_terminal():
            return str(details.status), None
        code = details.driver_exit_code or 0
        return str(details.status), 0 if details.status == "SUCCEEDED" else code if 0 < code < 126 else 1

    def follow(self, job: str, show: Callable[[str], Any]) -> int:
        """Passes on the log until the job ends, and gives its exit code."""
        shown, (pause, longest), answered = 0, POLL_SECONDS, None
        while True:
            try:
                _, code = self.status(job)
                with self._asking():
                    log = self.client.get_job_logs(job)
                    if code and not log.strip():  # it never started
                        log = f"{self.client.get_job_info(job).message}\n"
            except Refused as error:
                if answered is None:
                    raise
                if time.monotonic() - answered > PATIENCE_SECONDS:
                    raise Failed(f"{error} The job {job} may still be running.") from error
            else:
                show(log[shown:])
                shown, answered = len(log), time.monotonic()
                if code is not None:
                    return code
            time.sleep(pause)
            pause = min(pause * 1.1, longest)

    def stop(self, job: str) -> bool:
        """False if it had already ended."""
        with self._asking():
            return self.client.stop_job(job)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        # Ray lets these two override the address that it is given.
        elsewhere = {"RAY_ADDRESS": self.address, "RAY_API_SERVER_ADDRESS": self.address}
        try:
            with environment(elsewhere), silenced("ray", "ray.dashboard.modules.dashboard_sdk"):
                yield
        except AuthenticationError as error:
            raise Refused(f"{self.address} wants its token: set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN.") from error
        except (OSError, RuntimeError) as error:
            raise Refused(f"The Ray cluster at {self.address} did not take the request: {cause(error)}") from error
