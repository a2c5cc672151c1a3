"""Listening for browsers, under the same rules as the services."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import uvicorn
from starlette.types import ASGIApp

from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh.protocol.security import split_address
from ndcmh.runtime.serving import Listener
from ndcmh_cli.options import Admission
from ndcmh_cli.web.guard import GuardMiddleware

USUAL_ADDRESS, ANY_PORT = "127.0.0.1:8750", "127.0.0.1:0"
DRAIN_S = 1  # a video that is playing would keep its connection open


class _Uvicorn(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Leave the signals to the command, which has more than this server to stop."""
        return nullcontext()


class PageServer:
    """A socket that is listening, and the token or certificate that it demands.

    Args:
        address: HOST:PORT, or None for the usual one or, if that is taken, any free port.
        admission: The TLS files and tokens.
        token: The one to demand, unless `admission` has its own way to identify callers.

    Attributes:
        url: The page's address.
        link: The same with `token`, if that is demanded.
    """

    def __init__(self, address: str | None, admission: Admission, token: str) -> None:
        guard, query = admission.guard(), ""
        if not guard.identifies_callers:
            guard, query = replace(guard, read_token=token), f"?{urlencode({'token': token})}"
        if address is None:
            address = ANY_PORT
            with suppress(FailedPreconditionError):
                Listener(USUAL_ADDRESS).check()
                address = USUAL_ADDRESS
        Listener(address, guard).check()
        host, port = split_address(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server((host.strip("[]"), port), family=family)
        port = self._socket.getsockname()[1]
        self._listener = Listener(f"{host}:{port}", guard)
        self._admission = admission
        if host in ("0.0.0.0", "[::]"):
            host = socket.gethostname()
        self.url = f"{'https' if guard.certificate else 'http'}://{host}:{port}/"
        self.link = self.url + query

    @asynccontextmanager
    async def serving(self, app: ASGIApp) -> AsyncIterator[None]:
        """Answer with `app` until the block ends."""
        config = uvicorn.Config(
            GuardMiddleware(app, self._listener),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=60,
            timeout_graceful_shutdown=DRAIN_S,
            **self._tls_options(),
        )
        with self._socket:
            try:
                config.load()
            except ssl.SSLError:
                raise InvalidInputError("--tls-cert and --tls-key do not match") from None
            server = _Uvicorn(config)
            running = asyncio.create_task(server.serve([self._socket]))
            try:
                yield
            finally:
                server.should_exit = True
                await running

    def _tls_options(self) -> dict[str, Any]:
        admission = self._admission
        options: dict[str, Any] = {
            "ssl_certfile": admission.tls_cert,
            "ssl_keyfile": admission.tls_key,
        }
        if admission.client_ca:
            options |= {"ssl_ca_certs": admission.client_ca, "ssl_cert_reqs": ssl.CERT_REQUIRED}
        return options
