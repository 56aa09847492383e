"""dbt as a subprocess that can be interrupted, and never outlives its parent."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from runlink.core.errors import RunlinkError
from runlink.dbt.plugin import ORDERS

GRACE_SECONDS = 30
# Its input closes when this process dies, however it dies.
_WATCHDOG = f'read _; kill -s INT -- "-$0" && sleep {GRACE_SECONDS} && kill -s KILL -- "-$0"'


class Runner:
    """Runs commands one after another, until it is interrupted."""

    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self.folder = folder
        # What it runs is recorded already, and needs no observer.
        self.env = {name: value for name, value in env.items() if name != ORDERS}
        self.interrupted = False
        self._process: subprocess.Popen[bytes] | None = None

    def run(
        self,
        command: Sequence[str],
        on_line: Callable[[bytes], None],
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> int:
        """Returns the exit code, negative for a signal. An exception, such as a task's timeout, interrupts dbt."""
        if self.interrupted:
            return -signal.SIGINT
        with self._start(command, self.env | dict(env or {})) as process, _watchdog(process.pid) as watchdog:
            assert process.stdout is not None
            self._process = process
            if self.interrupted:  # It came while the process was starting.
                _stop(process)
            limit = _later(timeout, lambda: _stop(process)) if timeout else None
            try:
                for line in process.stdout:
                    on_line(line)
                return process.wait()
            except BaseException:
                self.interrupt()
                for line in process.stdout:
                    on_line(line)
                raise
            finally:
                process.wait()
                watchdog.kill()
                self._process = None
                if limit:
                    limit.cancel()

    def interrupt(self) -> None:
        """Ask dbt to cancel its queries and stop. Returns at once, so a signal handler may call it."""
        was_interrupted, self.interrupted = self.interrupted, True
        if self._process and not was_interrupted:  # A second SIGINT would stop dbt while it is cancelling.
            _stop(self._process)

    def _start(self, command: Sequence[str], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        ignores_interrupts = signal.getsignal(signal.SIGINT) == signal.SIG_IGN  # dbt would inherit that.
        try:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env=env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # Airflow sends SIGTERM to the task's whole group, and dbt would die of it with its queries running.
                start_new_session=True,
                preexec_fn=(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) if ignores_interrupts else None,
            )
        except OSError as error:
            raise RunlinkError(f"Cannot start {command[0]}: {error.strerror}.") from None


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}" + (", which often means that memory ran out" if name == "SIGKILL" else "")


def _watchdog(group: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, str(group)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    def send(number: int) -> None:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)

    send(signal.SIGINT)
    _later(GRACE_SECONDS, lambda: send(signal.SIGKILL))


def _later(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer
