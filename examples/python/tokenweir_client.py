"""A client of tokenweir's decision API, to copy into your application."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

TIMEOUT_SECONDS = 10
SETTLE_ATTEMPTS = 3


class TokenweirError(Exception):
    """An answer that is not a success. `error` is the object in its body."""

    def __init__(self, status: int, error: dict[str, Any]) -> None:
        super().__init__(error.get("message", f"HTTP status {status}"))
        self.status = status
        self.error = error


class RateLimited(TokenweirError):
    """A limit has no room for the call."""

    @property
    def retry_after_seconds(self) -> int | None:
        """None if the call can never fit."""
        return self.error.get("retry_after_seconds")


@dataclass
class Usage:
    """What a call is charged. It starts as the input estimate."""

    input_tokens: int
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None


class Tokenweir:
    def __init__(self, url: str, token: str) -> None:
        self._url = url.rstrip("/")
        self._token = token

    @contextmanager
    def reserve(
        self,
        *,
        input_tokens: int = 0,
        max_output_tokens: int = 0,
        max_wait_seconds: float = 0,
        lease_seconds: float = 600,
        **subjects: str,
    ) -> Iterator[Usage]:
        """Admits a call or raises RateLimited, and settles however the block ends."""
        ask = {
            "input_tokens": input_tokens,
            "max_output_tokens": max_output_tokens,
            "max_wait_seconds": max_wait_seconds,
            "lease_seconds": lease_seconds,
            **subjects,
        }
        reservation = self._post("acquire", ask, max_wait_seconds)["reservation"]
        usage = Usage(input_tokens)
        try:
            yield usage
        finally:
            if reservation is not None:
                self._settle({"reservation": reservation, **vars(usage)})

    def _settle(self, settlement: dict[str, Any]) -> None:
        # Only the first settle counts, so repeating one is safe.
        for attempt in range(SETTLE_ATTEMPTS):
            time.sleep(attempt)
            try:
                self._post("settle", settlement)
                return
            except TokenweirError as error:
                if error.status < 500:
                    raise
            except (OSError, HTTPException):
                pass
        # The model's answer is paid for, so it is not thrown away over this.
        logging.getLogger(__name__).error(
            "could not settle; the input estimate is charged when the lease ends"
        )

    def _post(self, call: str, body: dict[str, Any], wait: float = 0) -> Any:
        request = Request(f"{self._url}/api/v1/{call}", json.dumps(body).encode())
        request.add_header("Authorization", f"Bearer {self._token}")
        request.add_header("Content-Type", "application/json")
        try:
            with urlopen(request, timeout=wait + TIMEOUT_SECONDS) as answer:
                return json.load(answer)
        except HTTPError as failure:
            is_json = failure.headers.get_content_type() == "application/json"
            error = json.load(failure).get("error", {}) if is_json else {}
            kind = RateLimited if failure.code == 429 else TokenweirError
            raise kind(failure.code, error) from None
