"""A TCP relay on loopback that watches what a client does, and can make its server seem far."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from statistics import median
from threading import Thread

HOST = "127.0.0.1"


class Relay:
    def __init__(self, server_port: int, round_trip: float) -> None:
        self.server_port = server_port
        self.one_way = round_trip / 2
        self.listener = socket.create_server((HOST, 0))
        self.port: int = self.listener.getsockname()[1]
        self.connections: list[tuple[Pipe, Pipe]] = []

    def bytes_to_client(self) -> int:
        return sum(answers.carried for _, answers in self.connections)

    def calls_in_flight(self) -> int:
        """On how many connections the client has spoken last."""
        return sum(
            calls.received_at > answers.sent_at for calls, answers in self.connections
        )

    def serve(self) -> None:
        with suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                server = socket.create_connection((HOST, self.server_port))
                calls = Pipe(client, server, self.one_way)
                answers = Pipe(server, client, self.one_way)
                self.connections.append((calls, answers))


class Pipe:
    """One direction of a connection. It reads on while earlier bytes wait, as a wire would."""

    def __init__(
        self, source: socket.socket, sink: socket.socket, delay: float
    ) -> None:
        self.carried = 0
        self.received_at = 0.0
        self.sent_at = 0.0
        self.under_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        Thread(target=self.read, args=(source, delay), daemon=True).start()
        Thread(target=self.write, args=(sink,), daemon=True).start()

    def read(self, source: socket.socket, delay: float) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.carried += len(data)
                self.received_at = time.monotonic()
                self.under_way.put((self.received_at + delay, data))
        self.under_way.put((0, b""))

    def write(self, sink: socket.socket) -> None:
        with suppress(OSError):
            for due, data in iter(self.under_way.get, (0, b"")):
                if (wait := due - time.monotonic()) > 0:
                    time.sleep(wait)
                self.sent_at = time.monotonic()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@contextmanager
def relay(server_port: int, round_trip: float = 0) -> Iterator[Relay]:
    running = Relay(server_port, round_trip)
    Thread(target=running.serve, daemon=True).start()
    with running.listener:
        try:
            yield running
        finally:
            running.listener.shutdown(socket.SHUT_RDWR)


def real_round_trip(round_trip: float) -> float:
    """The median time in which a byte goes through such a relay and back."""
    with (
        socket.create_server((HOST, 0)) as listener,
        relay(listener.getsockname()[1], round_trip) as far,
        socket.create_connection((HOST, far.port)) as client,
        listener.accept()[0] as server,
    ):
        times = []
        for _ in range(21):
            began = time.monotonic()
            client.sendall(b".")
            server.sendall(server.recv(1))
            client.recv(1)
            times.append(time.monotonic() - began)
        return median(times)
