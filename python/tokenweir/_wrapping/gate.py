"""Admits the requests of one wrapped client."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from .._native import (
    WAIT_FOR_HOLDS_SECONDS,
    Endpoint,
    Estimate,
    Reservation,
    paid_endpoint,
)
from . import abandoned

if TYPE_CHECKING:
    from .._limits import Limits

_TEXT_FIELDS = ("user_path", "provider", "category", "caller", "plan", "priority")
_WAITS = ("max_wait_seconds", "max_wait_for_holds_seconds", "lease_seconds")
NO_SOCKETS = "the tokens of a WebSocket cannot be counted here; send it through tokenweir's proxy"


class Gate:
    def __init__(
        self,
        limits: Limits,
        fields: Mapping[str, Any],
        provider: str,
        asks_for_usage: bool,
        carry_errors: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        if fields.get("user_path", "/") is None:
            raise TypeError("user_path: must be a str, not None")
        given = {name: value for name, value in fields.items() if value is not None}
        for name, value in given.items():
            if name not in (*_TEXT_FIELDS, *_WAITS, "billing_day"):
                raise TypeError(f"{name}: is not an argument of wrap")
            if name in _TEXT_FIELDS and not isinstance(value, str):
                raise TypeError(f"{name}: must be a str, not {type(value).__name__}")
        self.limits = limits
        self._fields: dict[str, Any] = {
            "user_path": "/",
            "provider": provider,
            "max_wait_for_holds_seconds": WAIT_FOR_HOLDS_SECONDS,
            **given,
        }
        self._asks_for_usage = asks_for_usage
        self._carry_errors = carry_errors

    def paid_endpoint(self, request: Any) -> Endpoint | None:
        """None for a request that costs no tokens."""
        path = str(request.url.raw_path.partition(b"?")[0], "ascii")
        with self._carry_errors():
            return paid_endpoint(request.method, path)

    def admit(self, request: Any, endpoint: Endpoint) -> tuple[Reservation, Estimate]:
        with self._carry_errors():
            estimate, ask = self._estimate(request, endpoint)
            if abandoned.may_be_in_the_way() and not self.limits.check(**ask):
                abandoned.collect()
            # `with` would end it here, and a notebook's event loop is not ours to await.
            return self.limits.reserve(**ask).__enter__(), estimate

    async def admit_async(
        self, request: Any, endpoint: Endpoint
    ) -> tuple[Reservation, Estimate]:
        with self._carry_errors():
            estimate, ask = self._estimate(request, endpoint)
            if abandoned.may_be_in_the_way() and not await self.limits.check_async(
                **ask
            ):
                abandoned.collect()
            return await self.limits.reserve(**ask), estimate

    def _estimate(
        self, request: Any, endpoint: Endpoint
    ) -> tuple[Estimate, dict[str, Any]]:
        estimate = Estimate(
            self.limits,
            self._fields["user_path"],
            self._fields["provider"],
            endpoint,
            request.headers.get("content-type", ""),
            request.content,
            self._asks_for_usage,
        )
        return estimate, self._fields | {
            "model": estimate.model,
            "input_tokens": estimate.input_tokens,
            "max_output_tokens": estimate.max_output_tokens,
        }
