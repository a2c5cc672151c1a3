"""Running a command without starting a process."""

import signal

from typer.testing import CliRunner

from ndcmh_cli.main import app


def run_command(*arguments, stdin=None):
    """Return the result of a command, with its `stdout`, `stderr` and `exit_code`."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return CliRunner().invoke(app, [*map(str, arguments)], stdin, catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, handler)
