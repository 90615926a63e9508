"""One run at a time on an output, without a lock server.

Leases are numbered files, and the highest holds. A run takes over from a dead one by creating the
next number, which the filesystem lets only one run do. The holder rewrites its file as a heartbeat.
"""

import errno
import json
import logging
import os
import socket
import threading
import time
from contextlib import suppress
from uuid import uuid4

import psutil

from bregdask._errors import OverlapError, TransientError, option
from bregdask._store import paths

HEARTBEAT_SECONDS = 10.0
EXPIRY_SECONDS = 120.0
SILENT_SECONDS = 30.0
RACES = 3

logger = logging.getLogger("bregdask")
_tokens_in_use: set[str] = set()


class Lease:
    """`run` names the holder, and `predecessor` is then the name of one that died holding it."""

    def __init__(self, folder: str, subject: str, run: str | None = None) -> None:
        self.token = uuid4().hex[:12]
        self.predecessor: str | None = None
        self._folder, self._subject = folder, subject
        host, pid = socket.gethostname(), os.getpid()
        self._record = {"token": self.token, "host": host, "pid": pid, "run": run}
        self._number = 0
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, name="lease", daemon=True)

    @property
    def file(self) -> str:
        return f"{self._folder}/{self._number}"

    def __enter__(self) -> "Lease":
        _tokens_in_use.add(self.token)
        try:
            for _ in range(RACES):
                with suppress(FileExistsError, FileNotFoundError):  # Another run came or went.
                    self._take()
                    break
            else:
                self._take_or_explain()
        except BaseException:
            self.__exit__()
            raise
        self._heartbeat.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        if self._heartbeat.is_alive():
            self._heartbeat.join()
        _tokens_in_use.discard(self.token)
        with suppress(Exception):  # Where the store is out of reach, the lease expires instead.
            if self.held():
                for name in paths.listdir(self._folder):
                    paths.remove(f"{self._folder}/{name}")

    def held(self) -> bool:
        return self._highest() == self._number and paths.read_json(self.file) == self._record

    def confirm(self) -> None:
        """Call this before any change that another run could see."""
        if not self.held():
            raise TransientError(
                f"This run lost its lease on {self._subject}, which was removed or taken over by "
                "another run, so it has stopped. Run the same command again to resume."
            )

    def holder_is_alive(self) -> bool:
        """Watch another run's lease until it is renewed, released or lapses.

        A lease that is merely recent may be that of a machine which has just been rebooted.
        """
        first = None
        with suppress(FileNotFoundError):
            while latest := self._highest():
                renewed, record = self._read(latest)
                # The other leases of that run may have been renewed a heartbeat later.
                if self._lapsed(renewed + HEARTBEAT_SECONDS, record):
                    break
                if (first := first or renewed) != renewed:
                    return True
                time.sleep(HEARTBEAT_SECONDS / 10)
        return False

    def is_taken(self) -> bool:
        """Whether a run holds the lease, or may still."""
        with suppress(FileNotFoundError):
            return bool(latest := self._highest()) and not self._lapsed(*self._read(latest))
        return False

    def _highest(self) -> int:
        return max(map(int, filter(str.isdecimal, paths.listdir(self._folder))), default=0)

    def _take_or_explain(self) -> None:
        """A folder that cannot be made, or a missing bucket, only looks like a lost race."""
        paths.makedirs(self._folder)
        try:
            self._take()
        except FileExistsError:
            raise TransientError(
                f"Other runs keep taking {self._subject}, or its store refuses conditional "
                f"writes. Wait for them, or choose another {option('out')}."
            ) from None

    def _take(self) -> None:
        paths.makedirs(self._folder)
        if latest := self._highest():
            self._refuse_if_alive(latest)
        self._number = latest + 1
        filesystem, path = paths.resolve(self.file)
        try:
            with filesystem.open(path, "xb") as file:
                file.write(json.dumps(self._record).encode())
        except OSError as error:
            if not paths.is_local(self.file):
                # A write whose reply was lost is sent again, and then fails against itself.
                with suppress(OSError):
                    if paths.read_json(self.file) == self._record:
                        return
                if error.errno == errno.EINVAL:  # How s3fs reports a race lost on SeaweedFS.
                    raise FileExistsError(self.file) from error
            elif not isinstance(error, FileExistsError) and paths.read_json(self.file) is None:
                paths.remove(self.file)  # Left empty by a full disk, it would block the rerun.
            raise

    def _read(self, number: int) -> tuple[float, dict | None]:
        """When a lease was last renewed, and its record, which is None while it is created."""
        filesystem, path = paths.resolve(file := f"{self._folder}/{number}")
        return filesystem.modified(path).timestamp(), paths.read_json(file)

    def _lapsed(self, renewed: float, record: dict | None) -> bool:
        return time.time() - renewed >= EXPIRY_SECONDS or bool(record and self._known_dead(record))

    def _refuse_if_alive(self, number: int) -> None:
        renewed, record = self._read(number)
        who = f" (process {record['pid']} on {record['host']})" if record else ""
        if not self._lapsed(renewed, record):
            raise OverlapError(
                f"Another run{who} is writing {self._subject}. Wait for it, or choose another "
                f"{option('out')}. If it has died, its lease expires in "
                f"{renewed + EXPIRY_SECONDS - time.time():.0f} s."
            )
        self.predecessor = (record or {}).get("run")
        logger.info("Taking over %s from a run that has stopped%s.", self._subject, who)

    def _known_dead(self, record: dict) -> bool:
        if record["host"] != self._record["host"]:
            return False
        if record["pid"] == self._record["pid"]:
            return record["token"] not in _tokens_in_use
        try:
            return psutil.Process(record["pid"]).status() == psutil.STATUS_ZOMBIE
        except psutil.Error:
            return not psutil.pid_exists(record["pid"])

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            # A store that drops requests holds up the run too, for as long as fsspec retries.
            said = "The storage of %s has not answered for %g s.", self._subject, SILENT_SECONDS
            (alarm := threading.Timer(SILENT_SECONDS, logger.warning, said)).start()
            with suppress(Exception):  # The run itself hits the same fault and reports it.
                if self.held():
                    paths.write_json(self.file, self._record)
            alarm.cancel()
