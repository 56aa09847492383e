"""dbt as a subprocess that can be interrupted, and never outlives its parent."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from runlink.core.errors import RunlinkError
from runlink.dbt.plugin import ORDERS
from runlink.dbt.running.command import Command

GRACE_SECONDS = 30
# Its input closes when this process dies, however it dies.
_WATCHDOG = f'read _; kill -s INT -- "-$0" && sleep {GRACE_SECONDS} && kill -s KILL -- "-$0"'


class Runner:
    """Runs commands one after another, until it is interrupted."""

    interrupted = False
    _process: subprocess.Popen[bytes] | None = None

    def run(self, command: Command, on_line: Callable[[bytes], None], timeout: float | None = None) -> int:
        """Returns the exit code, negative for a signal. An exception, such as a task's timeout, interrupts dbt."""
        if self.interrupted:
            return -signal.SIGINT
        env = {name: value for name, value in command.env.items() if name != ORDERS}  # It needs no observer.
        with start(replace(command, env=env)) as process, _watchdog(process.pid) as watchdog:
            assert process.stdout is not None
            self._process = process
            if self.interrupted:  # It came while the process was starting.
                _stop(process)
            elif timeout:
                _later(timeout, lambda: _stop(process))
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

    def interrupt(self) -> None:
        """Ask dbt to cancel its queries and stop. Returns at once, so a signal handler may call it."""
        was_interrupted, self.interrupted = self.interrupted, True
        if self._process and not was_interrupted:  # A second SIGINT would stop dbt while it is cancelling.
            _stop(self._process)


def start(command: Command, stdin: int | None = None) -> subprocess.Popen[bytes]:
    ignores_interrupts = signal.getsignal(signal.SIGINT) == signal.SIG_IGN  # dbt would inherit that.
    try:
        return subprocess.Popen(
            [command.executable, *command.arguments],
            cwd=command.working_dir,
            env=command.env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Airflow sends SIGTERM to the task's whole group, and dbt would die of it with its queries running.
            start_new_session=True,
            preexec_fn=(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) if ignores_interrupts else None,
        )
    except OSError as error:
        raise RunlinkError(f"Cannot start {command.executable}: {error.strerror}.") from None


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
    signal_group(process, signal.SIGINT)
    _later(GRACE_SECONDS, lambda: signal_group(process, signal.SIGKILL))


def signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    """Does nothing once it has ended."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)


def _later(seconds: float, action: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
