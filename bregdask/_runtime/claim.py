"""One run at a time on an output, without a lock server.

Claims are numbered files, and the highest holds. A run takes over from a dead one by creating the
next number, which the filesystem lets only one run do. The holder rewrites its file as a heartbeat.
"""

import json
import logging
import os
import socket
import threading
import time
from contextlib import suppress
from uuid import uuid4

import psutil

from bregdask._errors import TransientError
from bregdask._runtime.place import Place

HEARTBEAT_SECONDS = 10.0
EXPIRY_SECONDS = 120.0
RACES = 3

logger = logging.getLogger("bregdask")
_tokens_in_use: set[str] = set()


class Claim:
    def __init__(self, folder: Place, subject: str) -> None:
        self.token = uuid4().hex[:12]
        self._folder, self._subject = folder, subject
        self._record = {"token": self.token, "host": socket.gethostname(), "pid": os.getpid()}
        self._number = 0
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, name="claim", daemon=True)

    @property
    def file(self) -> Place:
        return self._folder / str(self._number)

    def __enter__(self) -> "Claim":
        _tokens_in_use.add(self.token)
        try:
            for _ in range(RACES):
                with suppress(FileExistsError, FileNotFoundError):  # Another run came or went.
                    self._take()
                    break
            else:
                self._take()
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
        with suppress(Exception):  # Where the store is out of reach, the claim expires instead.
            if self.held():
                for name in self._folder.children():
                    (self._folder / name).remove()

    def held(self) -> bool:
        return self._highest() == self._number and self.file.read_json() == self._record

    def confirm(self) -> None:
        """Call this before any change that another run could see."""
        if not self.held():
            raise TransientError(
                f"This run lost its claim on {self._subject}, which was removed or taken over by "
                "another run, so it has stopped. Run the same command again to resume."
            )

    def _highest(self) -> int:
        return max((int(name) for name in self._folder.children() if name.isdecimal()), default=0)

    def _take(self) -> None:
        self._folder.make_folder()
        if latest := self._highest():
            self._refuse_if_alive(self._folder / str(latest))
        self._number = latest + 1
        try:
            with self.file.filesystem.open(self.file.path, "xb") as file:
                file.write(json.dumps(self._record).encode())
        except FileExistsError:
            raise
        except OSError:
            if self.file.local and self.file.read_json() is None:
                self.file.remove()  # A full disk leaves an empty file, which would block the rerun.
            raise

    def _refuse_if_alive(self, file: Place) -> None:
        silence = time.time() - file.filesystem.modified(file.path).timestamp()
        record = file.read_json()  # None while it is being created.
        who = f" (process {record['pid']} on {record['host']})" if record else ""
        if silence < EXPIRY_SECONDS and not (record and self._known_dead(record)):
            raise TransientError(
                f"Another run{who} is writing {self._subject}. Wait for it, or choose another "
                f"--out. If it has died, its claim expires in {EXPIRY_SECONDS - silence:.0f} s."
            )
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
            with suppress(Exception):  # The run itself meets the same fault and reports it.
                if self.held():
                    self.file.write_json(self._record)
