"""What clients and the stand-in provider send."""

import json

from servers import key

CHAT = "/v1/chat/completions"
USAGE = {"prompt_tokens": 250, "completion_tokens": 50, "total_tokens": 300}
TOKENS = USAGE["total_tokens"]
ENVELOPE = {"id": "chatcmpl-1", "created": 1_700_000_000, "model": "gpt-4o"}
PROSE = 'A weir holds a river back, and lets "just enough" of it pass over the top.\n'


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def request(method: str, path: str, token: str, body: str = "") -> bytes:
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
    if body:
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"{head}\r\n{body}".encode()


def chat(user: int, size: int, path: str = CHAT, stream: bool = False) -> bytes:
    """A call whose body has about `size` bytes."""
    message = {"role": "user", "content": PROSE * (size // len(compact(PROSE)))}
    body = {
        "model": "gpt-4o",
        "max_tokens": 100,
        "stream": stream,
        "messages": [message],
    }
    return request("POST", path, key(user), compact(body))


def completion() -> str:
    message = {"role": "assistant", "content": "It lets some pass. " * 10}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return compact(
        {**ENVELOPE, "object": "chat.completion", "choices": [choice], "usage": USAGE}
    )


def chunk(data: str) -> bytes:
    event = f"data: {data}\n\n"
    return f"{len(event):x}\r\n{event}\r\n".encode()


def event(**fields: object) -> bytes:
    return chunk(compact({**ENVELOPE, "object": "chat.completion.chunk", **fields}))


WORD = b" weir"
DELTA = {"index": 0, "delta": {"content": WORD.decode()}, "finish_reason": None}
EVENT = event(choices=[DELTA], usage=None)
LAST_CHUNK = b"0\r\n\r\n"
STREAM_END = event(choices=[], usage=USAGE) + chunk("[DONE]") + LAST_CHUNK
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
ANSWER = (
    "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
    f"Content-Length: {len(completion())}\r\n\r\n{completion()}"
).encode()
