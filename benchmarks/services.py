"""SeaweedFS, Prefect and Dask as processes on loopback, to be killed and started again."""

import os
import shlex
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")
HOST = "127.0.0.1"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class Services:
    """Their data and logs go into `folder`. Their addresses go into this process's environment."""

    def __init__(self, folder: Path, patience: float, host: str = HOST) -> None:
        self.folder, self.patience = folder, patience
        self.running: dict[str, psutil.Popen] = {}
        prefect, dask, *ports = free_ports(10)
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        weed = " ".join(f"-{name}={port}" for name, port in zip(names, ports, strict=True))
        self.scheduler = f"tcp://{host}:{dask}"
        quiet = f"--no-dashboard --dashboard-address {host}:0"
        worker = f"dask worker {self.scheduler} --host {host} --nthreads 1 --no-nanny {quiet}"
        self.commands = {
            "s3": f"weed server -dir=s3 -ip={host} -ip.bind={host} -s3 {weed} -s3.port.iceberg=0 "
            "-volume.max=0 -master.volumeSizeLimitMB=64 -master.telemetry=false "
            "-s3.localSocket=s3.sock -filer.localSocket=filer.sock",
            "prefect": f"prefect server start --host {host} --port {prefect} --no-ui",
            "scheduler": f"dask scheduler --host {self.scheduler} {quiet}",
            "worker 1": worker,
            "worker 2": worker,
            "serve": "bregdask serve jobs.toml",
        }
        (folder / "s3").mkdir(parents=True)
        for name in [name for name in os.environ if name.startswith(("AWS_", "PREFECT_"))]:
            del os.environ[name]
        os.environ |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).parent),
            "AWS_ENDPOINT_URL": f"http://{host}:{ports[0]}",
            "AWS_ACCESS_KEY_ID": "soak",
            "AWS_SECRET_ACCESS_KEY": "soak-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "PREFECT_HOME": str(folder / "prefect"),
            "PREFECT_API_URL": f"http://{host}:{prefect}/api",
            "PREFECT_RUNNER_POLL_FREQUENCY": "3",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
            "DO_NOT_TRACK": "1",
            # These spare an idle cluster most of its CPU time.
            "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
            "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
            "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "5s",
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        }

    def start(self, *names: str) -> None:
        for name in names:
            with open(self.folder / f"{name}.log", "a") as log:
                command = shlex.split(self.commands[name])
                self.running[name] = psutil.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def kill(self, *names: str) -> None:
        """With all that they started, and no time to clean up."""
        processes = [self.running.pop(name) for name in names]
        for process in processes + [child for each in processes for child in _children(each)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in processes:
            process.wait()

    def kill_runs(self) -> None:
        for process in _children(self.running["serve"]):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def until(self, condition: Callable[[], T], pause: float = 1) -> T:
        """Its first true value. Meanwhile a service that exits is started again, as by systemd."""
        deadline, fault = time.monotonic() + self.patience, None
        while time.monotonic() < deadline:
            for name in [name for name, each in self.running.items() if each.poll() is not None]:
                print(f"  {name} exited with {self.running[name].returncode}", flush=True)
                self.start(name)
            try:
                if value := condition():
                    return value
            except Exception as error:  # The store may be down.
                fault = error
            time.sleep(pause)
        raise TimeoutError(f"No progress in {self.patience:g} s. See {self.folder}.") from fault


def _children(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.NoSuchProcess:
        return []
