"""A PostgreSQL server and instances that share it, on loopback and on all cores."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from servers import ADMIN_TOKEN, CORES, HERE, TOKEN, TOKENWEIR, free_port

ALL_CORES = ["taskset", "-c", ",".join(map(str, CORES))]
PATIENCE_SECONDS = 60
FLOOD_CONNECTIONS = 128


def postgres_tool(name: str) -> str:
    """Debian keeps most of them off the path, beside the server."""
    return str(Path(shutil.which("postgres") or "postgres").resolve().with_name(name))


@dataclass
class Postgres:
    port: int

    def sql(self, statements: str) -> str:
        psql = [postgres_tool("psql"), url(self.port), "-XAtq", "-v", "ON_ERROR_STOP=1"]
        return subprocess.check_output(psql, input=statements, text=True).strip()


def url(port: int) -> str:
    return f"postgres://tokenweir@127.0.0.1:{port}/postgres?sslmode=disable"


@contextmanager
def postgres() -> Iterator[Postgres]:
    port = free_port()
    # It refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(tool: str, *arguments: str) -> None:
            command = [*ALL_CORES, postgres_tool(tool), "-D", "data", *arguments]
            subprocess.run(
                command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL
            )

        run(
            "initdb",
            "--username=tokenweir",
            "--auth=trust",
            "--locale=C",
            "--encoding=UTF8",
            "--no-sync",
        )
        options = f"-h 127.0.0.1 -p {port} -k {folder} -N 300 -c max_wal_size=8GB"
        run("pg_ctl", "start", "--log=log", f"--options={options}")
        try:
            yield Postgres(port)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


class Client:
    """One connection to an instance's API."""

    def __init__(self, port: int) -> None:
        self.connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)

    def text(
        self, method: str, path: str, body: bytes | None = None, token: str = TOKEN
    ) -> str:
        self.connection.request(
            method, path, body, {"Authorization": f"Bearer {token}"}
        )
        answer = self.connection.getresponse()
        text = answer.read().decode()
        if answer.status != 200:
            raise RuntimeError(f"{path} answered {answer.status}: {text}")
        return text

    def call(self, method: str, path: str, body: object = None) -> Any:
        sent = None if body is None else json.dumps(body).encode()
        return json.loads(self.text(method, path, sent))

    def acquire(self, user_path: str) -> None:
        self.call("POST", "/api/v1/acquire", {"user_path": user_path})

    def record(self, user_path: str) -> None:
        usage = {"model": "gpt-4o", "input_tokens": 900, "output_tokens": 80}
        call = {"user_path": user_path, "requests": 1, **usage}
        self.call("POST", "/api/v1/record", call)

    def requests_used(self, user_path: str) -> int:
        [status] = self.call("GET", f"/api/v1/status?user_path={user_path}")["statuses"]
        return status["requests_used"]


@dataclass
class Instance:
    process: subprocess.Popen[bytes]
    port: int
    seconds_to_ready: float

    def client(self) -> Client:
        return Client(self.port)

    def flood(self, user_path: str, users: int, seconds: int) -> int:
        """Acquires for random users, whose number goes into the path. Returns how often."""
        load = ["-t1", f"-c{FLOOD_CONNECTIONS}", f"-d{seconds}"]
        script = ["-s", str(HERE / "users.lua"), f"http://127.0.0.1:{self.port}"]
        command = ["wrk", *load, *script, "--", TOKEN, user_path, str(users)]
        report = subprocess.check_output(command, text=True)
        answered, failed = map(int, report.split()[-2:])
        if failed:
            raise RuntimeError(f"some calls had the wrong answer:\n{report}")
        return answered

    def outages(self) -> int:
        """How often it has gone on without the store."""
        metrics = self.client().text("GET", "/metrics", token=ADMIN_TOKEN)
        return int(metrics.split("\ntokenweir_store_outages_total ")[1].split()[0])

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        if status := self.process.wait(PATIENCE_SECONDS):
            raise RuntimeError(f"an instance ended with status {status}")


@contextmanager
def instance(store_port: int, **settings: object) -> Iterator[Instance]:
    """Yields it once it is ready. Unless it has been stopped by the end, it then crashes."""
    port = free_port()
    config = {
        "listen": f"127.0.0.1:{port}",
        "store": url(store_port),
        "service_token": TOKEN,
        "admin_token": ADMIN_TOKEN,
        **settings,
    }
    with TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        Path(folder, "config.yaml").write_text(json.dumps(config))
        command = [*ALL_CORES, TOKENWEIR, "serve", "--config", "config.yaml"]
        environment = {"PATH": os.environ["PATH"]}
        began = time.monotonic()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log
        )
        try:
            while not is_ready(port):
                is_late = time.monotonic() > began + PATIENCE_SECONDS
                if is_late or process.poll() is not None:
                    raise RuntimeError(
                        f"it did not start:\n{Path(log.name).read_text()}"
                    )
                time.sleep(0.02)
            yield Instance(process, port, time.monotonic() - began)
        finally:
            process.kill()
            process.wait()


def is_ready(port: int) -> bool:
    with suppress(OSError, RuntimeError):
        return Client(port).call("GET", "/readyz")["status"] == "ok"
    return False
