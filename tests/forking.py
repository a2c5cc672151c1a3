"""`ndcmh serve` processes that start in moments, optionally on a small disk of their own.

One process imports the server, and forks a copy of itself for each line that it reads. For a small
disk it runs in a user namespace, where it mounts a tmpfs that vanishes with it.
"""

import errno
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

NAMESPACE = ["unshare", "--user", "--map-root-user", "--mount"]


def can_mount():
    with suppress(OSError):
        mount = [*NAMESPACE, "mount", "-t", "tmpfs", "tmpfs", "/tmp"]
        return not subprocess.run(mount, capture_output=True).returncode
    return False


class Clouds:
    """One data folder and address, and the servers that use them one after another."""

    def __init__(self, parent, disk, address, log):
        self._parent, self._disk, self.address, self.log = parent, disk, address, log
        self.disk = Path(f"/proc/{parent.pid}/root{disk}")  # as this process can reach it
        self.folder, self.pid = self.disk / "cloud", None

    def _ask(self, *request):
        print(json.dumps(request), file=self._parent.stdin, flush=True)
        return self._parent.stdout.readline()

    def start(self, *options):
        """Start a server. Raise RuntimeError, with the end of its log, if it refuses to."""
        places = "--data-dir", str(self._disk / "cloud"), "--listen", self.address
        self.pid = int(self._ask("serve", *places, "--log-level", "debug", *map(str, options)))
        if "listening" not in self._parent.stdout.readline():
            self.stop()
            raise RuntimeError(self.log.read_text()[-1000:])

    def stop(self, number=signal.SIGKILL):
        if self.pid is not None:
            os.kill(self.pid, number)
            self._ask("wait")
            self.pid = None

    @contextmanager
    def reading_the_store(self):
        """Hold a read transaction of the store open, as loading a replica does."""
        self._ask("read", str(self._disk / "cloud/store.sqlite"))
        try:
            yield
        finally:
            self._ask("end the read")

    def fill_disk(self):
        """Take all the room that is left, as another program might."""
        assert shutil.disk_usage(self.disk).total < 1 << 30, "this is not a small disk"
        with (self.disk / "filler").open("ab", buffering=0) as file:
            for size in (1 << 20, 4096):
                try:
                    while True:
                        file.write(bytes(size))
                except OSError as error:
                    assert error.errno == errno.ENOSPC

    def empty_disk(self):
        (self.disk / "filler").unlink()


@contextmanager
def clouds(folder, disk_bytes=None, settings=None, **options):
    """Yield Clouds. `settings` replaces the server's constants, by "module.NAME"."""
    from services import free_address

    (disk := folder / "disk").mkdir()
    command = [sys.executable, __file__, json.dumps(settings or {})]
    if disk_bytes:
        mounted = f'mount -t tmpfs -o size={disk_bytes} tmpfs "$0" && exec "$@"'
        command = [*NAMESPACE, "sh", "-c", mounted, str(disk), *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen(command, stderr=log, **pipes, **options) as parent,
    ):
        assert parent.stdout.readline() == "ready\n"  # so the disk is mounted
        servers = Clouds(parent, disk, free_address(), folder / "log")
        try:
            yield servers
        finally:
            servers.stop()


def _fork_servers(settings):
    import ndcmh_server.serve  # noqa: F401
    from ndcmh_cli.main import main

    for place, value in settings.items():
        module, _, name = place.rpartition(".")
        assert hasattr(import_module(module), name), place
        setattr(import_module(module), name, value)
    print("ready", flush=True)
    for line in sys.stdin:
        if (arguments := json.loads(line)) == ["wait"]:
            print(os.wait(), flush=True)
        elif arguments[0] == "read":
            reader = sqlite3.connect(arguments[1])
            print(reader.executescript("BEGIN; SELECT count(*) FROM facts"), flush=True)
        elif arguments == ["end the read"]:
            print(reader.close(), flush=True)
        elif os.fork() == 0:
            print(os.getpid(), flush=True)
            sys.argv[1:] = arguments
            try:
                main()
            except SystemExit as end:
                if end.code:
                    print("refused", flush=True)
            os._exit(0)


if __name__ == "__main__":
    _fork_servers(json.loads(sys.argv[1]))
