import os
from collections.abc import Callable, Coroutine, Generator
from datetime import datetime, timedelta
from typing import Any, final

from typing_extensions import Self, Unpack

from ._fields import Ask, Used

__version__: str
WAIT_FOR_HOLDS_SECONDS: float

@final
class ManualClock:
    """A clock for tests, which moves only when it is told to."""

    def __new__(cls, start: datetime | float | None = None) -> Self: ...
    def advance(self, seconds: float | timedelta) -> None:
        """Moves time on, and ends the waits that are then over."""
    def now(self) -> float:
        """The Unix time that it shows."""

@final
class Limiter:
    """A token bucket for each key, in this process's memory."""

    def __new__(
        cls,
        rate: int,
        period: str | float | timedelta,
        burst: int | None = None,
        *,
        clock: ManualClock | None = None,
        max_keys: int | None = None,
        per_process: bool = False,
    ) -> Self: ...
    def allow(self, key: str, units: int = 1) -> bool:
        """Takes all of `units` from the key's bucket and returns True, or takes none."""
    def take(self, key: str, units: int = 1) -> None:
        """Like `allow`, but raises RateLimited, which tells when to come back."""
    def remaining(self, key: str) -> int:
        """How many units the key could take now."""
    def wait(
        self, key: str, units: int = 1, timeout: float | timedelta | None = None
    ) -> bool:
        """Waits in line and takes `units`. Returns False if `timeout` passes first."""
    def wait_async(
        self, key: str, units: int = 1, timeout: float | timedelta | None = None
    ) -> Coroutine[Any, Any, bool]:
        """Like `wait`, for asyncio. A task that is cancelled takes nothing."""
    def _join_line(self, key: str, units: int, timeout: Any) -> Pending | None: ...

@final
class Reservation:
    """An admitted call. Unless it is settled, it is charged its input estimate."""

    def settle(self, answer: Any = None, **used: Unpack[Used]) -> None:
        """Charges an SDK's answer, its usage object, either as a dict, or counts."""
    def release(self) -> None:
        """Ends a call that used no tokens, such as one that its provider refused."""
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(
        self, kind: object, error: object, traceback: object, /
    ) -> None: ...
    def __await__(self) -> Generator[Any, None, Self]: ...
    def _send(self, estimate: Estimate) -> None: ...
    def _open_answer(self, content_type: str) -> None: ...
    def _pass(self, data: bytes) -> bytes: ...
    def _end_answer(self) -> bytes: ...
    def _fail(self, status: int | None) -> None: ...
    def _leave(self) -> Pending | None: ...

class Handle:
    def __new__(
        cls,
        *,
        server: tuple[str, str] | None = None,
        file: str | os.PathLike[str] | None = None,
        json: str | None = None,
        has_rules: bool = False,
        store: str | None = None,
        clock: ManualClock | None = None,
    ) -> Self: ...
    def reserve(self, **fields: Unpack[Ask]) -> Reservation:
        """Admits a call and holds its estimate, or raises RateLimited.

        Use it in `with` or `async with`.
        """
    def _start(self) -> Pending: ...
    def _call(self, method: str, call: str, body: bytes) -> Pending: ...
    def _close(self) -> Pending | None: ...

@final
class Pending:
    def wait(self) -> Any: ...
    def notify(self, callback: Callable[[], None]) -> bool: ...
    def cancel(self) -> None: ...

@final
class Endpoint: ...

@final
class Estimate:
    model: str
    input_tokens: int
    max_output_tokens: int
    body: bytes | None

    def __new__(
        cls,
        limits: Handle,
        user_path: str,
        provider: str,
        endpoint: Endpoint,
        content_type: str,
        body: bytes,
        asks_for_usage: bool,
    ) -> Self: ...

def paid_endpoint(method: str, path: str) -> Endpoint | None: ...
def provider_at(url: str) -> str | None: ...
def read_answer(answer: Any) -> str: ...
def close_all() -> None: ...
def pause() -> None: ...
def resume() -> None: ...
