"""Takes the place of an HTTP client's `send`, in httpx or httpx2."""

from __future__ import annotations

import copy
import sys
from types import ModuleType
from typing import Any

from .._native import Endpoint, Estimate
from .bodies import AsyncBody, Body, metered
from .gate import Gate


def limited_http_client(client: Any, gate: Gate, owner: object) -> Any:
    """A copy that sends through `gate`. `owner` would close `client` if it were freed."""
    earlier = sender_of(client)
    if earlier and earlier.gate.limits is gate.limits:
        # The same limits would count each call twice.
        client = earlier.client
    packages = (kind.__module__.partition(".")[0] for kind in type(client).__mro__)
    httpx = sys.modules[next(name for name in packages if name in ("httpx", "httpx2"))]
    is_async = isinstance(client, httpx.AsyncClient)
    sender = (AsyncSender if is_async else Sender)(httpx, client, gate, owner)
    limited = copy.copy(client)
    limited.send = sender.send
    # The connections belong to the client that was wrapped.
    limited.close, limited.aclose = _stay_open, _stay_open_async
    return limited


def sender_of(client: Any) -> _Sender | None:
    sender = getattr(client.send, "__self__", None)
    return sender if isinstance(sender, _Sender) else None


def _stay_open() -> None:
    pass


async def _stay_open_async() -> None:
    pass


class _Sender:
    def __init__(
        self, httpx: ModuleType, client: Any, gate: Gate, owner: object
    ) -> None:
        self.client = client
        self.gate = gate
        self._httpx = httpx
        self._owner = owner
        self._unsent = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)

    def _to_send(self, request: Any, estimate: Estimate) -> Any:
        body = estimate.body
        if body is None:
            return request
        changed = self._httpx.Request(
            request.method, request.url, headers=request.headers, content=body
        )
        changed.headers["content-length"] = str(len(body))
        changed.extensions = request.extensions
        return changed


class Sender(_Sender):
    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        endpoint = self.gate.paid_endpoint(request)
        if endpoint is None:
            return self.client.send(request, stream=stream, **options)
        response = self._send_counted(request, endpoint, options)
        if not stream:
            try:
                response.read()
            finally:
                response.close()
        return response

    def _send_counted(
        self, request: Any, endpoint: Endpoint, options: dict[str, Any]
    ) -> Any:
        request.read()
        reservation, estimate = self.gate.admit(request, endpoint)
        try:
            reservation._send(estimate)
            request = self._to_send(request, estimate)
            response = self.client.send(request, stream=True, **options)
        except BaseException as error:
            with reservation:
                if isinstance(error, self._unsent):
                    reservation._fail(None)
            raise
        if response.is_success:
            return metered(self._httpx, response, reservation, Body)
        with reservation:
            reservation._fail(response.status_code)
        return response


class AsyncSender(_Sender):
    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        endpoint = self.gate.paid_endpoint(request)
        if endpoint is None:
            return await self.client.send(request, stream=stream, **options)
        response = await self._send_counted(request, endpoint, options)
        if not stream:
            try:
                await response.aread()
            finally:
                await response.aclose()
        return response

    async def _send_counted(
        self, request: Any, endpoint: Endpoint, options: dict[str, Any]
    ) -> Any:
        await request.aread()
        reservation, estimate = await self.gate.admit_async(request, endpoint)
        try:
            reservation._send(estimate)
            request = self._to_send(request, estimate)
            response = await self.client.send(request, stream=True, **options)
        except BaseException as error:
            async with reservation:
                if isinstance(error, self._unsent):
                    reservation._fail(None)
            raise
        if response.is_success:
            return metered(self._httpx, response, reservation, AsyncBody)
        async with reservation:
            reservation._fail(response.status_code)
        return response
