"""Long prompts and streams. This process is both the client and the provider, so it knows what has
arrived at either end."""

import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import servers
from measure import RUN_SECONDS, Subject, compare, comparison, race
from messages import (
    ANSWER,
    CHAT,
    EVENT,
    LAST_CHUNK,
    STREAM_END,
    STREAM_HEAD,
    TOKENS,
    WORD,
    chat,
)
from servers import Server, Tokenweir

EVENTS = 2_000
STREAMS_AT_ONCE = 16
OPEN_STREAMS = 5_000
PATIENCE_SECONDS = 30
UNBUFFERED = f"/unbuffered{CHAT}"


class Line:
    """A client's connection to a proxy, and the proxy's to the provider."""

    def __init__(self, proxy: Server, listener: socket.socket, request: bytes) -> None:
        self.client = socket.create_connection(
            ("127.0.0.1", proxy.port), PATIENCE_SECONDS
        )
        self.client.sendall(request)
        self.provider = listener.accept()[0]
        self.provider.settimeout(PATIENCE_SECONDS)
        self.provider.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        read_message(self.provider)

    def ask_again(self, request: bytes) -> None:
        """The proxy must have no other idle connection to the provider."""
        self.client.sendall(request)
        read_message(self.provider)

    def begin_stream(self) -> None:
        self.provider.sendall(STREAM_HEAD + EVENT)
        check_ok(read_until(self.client, WORD))

    def end_stream(self, events: int = 0) -> None:
        self.provider.sendall(EVENT * events + STREAM_END)
        # A proxy may cut its chunks anywhere, so count the one letter that only the word has.
        if read_until(self.client, b"\r\n" + LAST_CHUNK).count(b"w") != events:
            raise RuntimeError("events were lost")

    def close(self) -> None:
        self.provider.close()
        self.client.close()


def receive(source: socket.socket) -> bytes:
    if data := source.recv(1 << 18):
        return data
    raise ConnectionError("the proxy hung up")


def read_until(source: socket.socket, mark: bytes) -> bytearray:
    data, searched = bytearray(), 0
    while data.find(mark, searched) < 0:
        searched = max(0, len(data) - len(mark))
        data += receive(source)
    return data


def read_message(source: socket.socket) -> bytearray:
    """Reads a request or an answer of a declared length, and returns its head."""
    head, _, body = read_until(source, b"\r\n\r\n").partition(b"\r\n\r\n")
    left = int(re.findall(rb"(?i)content-length: (\d+)", head)[0]) - len(body)
    while left:
        left -= len(receive(source))
    return head


def check_ok(answer: bytearray) -> None:
    if not answer.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(answer.decode())


Dial = Callable[[bytes], Line]


@contextmanager
def proxies() -> Iterator[tuple[Tokenweir, Server, socket.socket]]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        port = listener.getsockname()[1]
        with servers.tokenweir(port) as ours, servers.nginx(port) as nginx:
            yield ours, nginx, listener


def one_after_another(
    dial: Dial, request: bytes, answer: Callable[[Line], None]
) -> int:
    line, calls, end = dial(request), 1, time.monotonic() + RUN_SECONDS
    answer(line)
    while time.monotonic() < end:
        line.ask_again(request)
        answer(line)
        calls += 1
    line.close()
    return calls


def long_prompts(dial: Dial, path: str) -> int:
    def answer(line: Line) -> None:
        line.provider.sendall(ANSWER)
        check_ok(read_message(line.client))

    return one_after_another(dial, chat(0, 1_000_000, path), answer)


def bursts(dial: Dial, path: str) -> int:
    def answer(line: Line) -> None:
        line.begin_stream()
        line.end_stream(EVENTS - 1)

    return one_after_another(dial, chat(0, 1000, path, stream=True), answer)


def open_streams(dial: Dial, path: str, count: int, size: int = 1000) -> list[Line]:
    lines = []
    for user in range(count):
        lines.append(dial(chat(user, size, path, stream=True)))
        lines[-1].begin_stream()
    return lines


def end_streams(lines: list[Line]) -> int:
    for line in lines:
        line.end_stream()
        line.close()
    return len(lines)


def lockstep(dial: Dial, path: str) -> int:
    """An event is sent only once the one before it has arrived, so none can be held back."""
    lines = open_streams(dial, path, STREAMS_AT_ONCE)
    for _ in range(EVENTS - 1):
        for line in lines:
            line.provider.sendall(EVENT)
        for line in lines:
            read_until(line.client, WORD)
    return end_streams(lines)


def time_beside_nginx(
    work: str, load: Callable[[Dial, str], int], nginx_path: str
) -> None:
    with proxies() as (ours, nginx, listener):
        subject = Subject(ours, partial(load, partial(Line, ours, listener), CHAT))
        peer = Subject(nginx, partial(load, partial(Line, nginx, listener), nginx_path))
        times = race(subject, peer)
        ours.check_charged(subject.calls, TOKENS)
    compare(work, "nginx" if nginx_path == CHAT else "nginx, unbuffered", *times)


def prompt() -> None:
    comparison("Long prompts, in µs of CPU a request")
    time_beside_nginx("1 MB prompt", long_prompts, CHAT)


def stream() -> None:
    comparison("Streams, in µs of CPU a stream")
    time_beside_nginx(f"{EVENTS:,} events, one at a time", lockstep, UNBUFFERED)
    time_beside_nginx(f"{EVENTS:,} events in one burst", bursts, UNBUFFERED)


def kilobytes_a_stream(
    proxy: Server, listener: socket.socket, path: str, size: int
) -> float:
    before = proxy.resident_bytes()
    lines = open_streams(partial(Line, proxy, listener), path, OPEN_STREAMS, size)
    grown = proxy.resident_bytes() - before
    return grown / end_streams(lines) / 1000


def memory() -> None:
    comparison(f"{OPEN_STREAMS:,} open streams, in resident KB for each")
    for size in [1_000, 100_000]:
        with proxies() as (ours, nginx, listener):
            used = kilobytes_a_stream(ours, listener, CHAT, size)
            ours.check_charged(OPEN_STREAMS, TOKENS)
            theirs = kilobytes_a_stream(nginx, listener, UNBUFFERED, size)
        compare(f"After a {size // 1000} KB prompt", "nginx, unbuffered", used, theirs)
