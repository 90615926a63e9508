"""The containers of deploy/compose.yaml, and the harm that a test can do to them."""

import os
import secrets
import shlex
import subprocess
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from threading import Thread

from distributed import Security

HERE = Path(__file__).parent
PATIENCE = 280  # seconds, for any one step
DROP_ALL = "add table inet cut; " + "; ".join(
    f"add chain inet cut {hook} {{ type filter hook {hook} priority 0; policy drop; }}"
    for hook in ("input", "output")
)


def docker(*words):
    return subprocess.check_output(["docker", *words], text=True, timeout=PATIENCE).strip()


class Process:
    """A command in a container. Its output and errors are gathered, with their times."""

    def __init__(self, container, words):
        self.times, self.text = [time.monotonic()], ""
        self._process = subprocess.Popen(
            ["docker", "exec", container, *words],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout:
            self.times.append(time.monotonic())
            self.text += line
            print(f"{self.times[-1] - self.times[0]:6.1f} s  {line}", end="")

    @property
    def status(self):
        status = self._process.wait(PATIENCE)
        self._reader.join()
        return status

    def succeed(self):
        assert self.status == 0, self.text
        return self.text

    @property
    def longest_silence(self):
        return max(later - earlier for earlier, later in pairwise(self.times))


class Site:
    """One Compose project, under a name of its own."""

    def __init__(self):
        security = Security.temporary()
        self._environment = os.environ | {
            "COMPOSE_PROJECT_NAME": f"bregdask-test-{secrets.token_hex(4)}",
            "S3_ACCESS_KEY": "bregdask",
            "S3_SECRET_KEY": secrets.token_hex(16),
            "BREGDASK_LABEL": "digit",
            "TLS_CERT": security.tls_ca_file,
            "TLS_KEY": security.tls_client_key,
        }

    def compose(self, line):
        files = "--file", HERE.parents[1] / "deploy/compose.yaml", "--file", HERE / "compose.yaml"
        command = ["docker-compose", "--progress", "quiet", *files, *line.split()]
        return subprocess.check_output(command, env=self._environment, text=True, timeout=PATIENCE)

    def containers(self, service=""):
        return sorted(self.compose(f"--profile tls ps --all --quiet {service}").split())

    def start(self, line, service="client", number=0):
        """`inside NAME ...` calls that function of inside.py."""
        words = shlex.split(line)
        if words[0] == "inside":
            words[:1] = "python", "-c", (HERE / "inside.py").read_text()
        return Process(self.containers(service)[number], words)

    def run(self, line, **where):
        return self.start(line, **where).succeed()


@contextmanager
def frozen(container):
    docker("pause", container)
    try:
        yield
    finally:
        docker("unpause", container)


def _nft(container, rules):
    network = "--network", f"container:{container}", "--cap-add", "NET_ADMIN"
    docker("run", "--rm", "--pull", "never", *network, os.environ["BASE_IMAGE"], "nft", rules)


def cut_off(container):
    """Its packets vanish, so nobody is told that it has gone."""
    _nft(container, DROP_ALL)


def let_in(container):
    _nft(container, "add table inet cut; delete table inet cut")
