"""Who may use the page: checks of the Host, the Origin and the token, and defensive headers."""

import ipaddress
import socket
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ndcmh.errors import UnauthenticatedError
from ndcmh.protocol.security import is_loopback, split_address
from ndcmh.runtime.serving import Listener

STATIC = Path(__file__).with_name("static")
COOKIE_S = 365 * 24 * 3600
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "media-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class GuardMiddleware:
    """Lets through only the page's own requests, from a browser that has shown the token.

    A link with `?token=` leaves the token in a cookie. A program may send it as a bearer token.
    """

    def __init__(self, app: ASGIApp, listener: Listener) -> None:
        self._app = app
        self._guard = listener.guard
        self._is_local = is_loopback(listener.address)
        host, port = split_address(listener.address)
        machine = socket.gethostname().lower()
        self._names = {"localhost", host.lower(), machine, f"{machine}.local"}
        self._cookie = f"ndcmh-{port}"  # a browser shares its cookies among a host's ports

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._own_answer(Request(scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _own_answer(self, request: Request) -> Response | None:
        """Return a refusal, or the answer to a link with the token, or else None."""
        path = request.scope["path"]
        if not self._is_own_host(request.headers.get("host", "")):
            return _refusal(
                421, "this host name is not the page's; use the address that it printed"
            )
        if _is_from_elsewhere(request):
            return _refusal(403, "another site may not use this page")
        if path.startswith("/static/"):
            return None
        if path == "/" and self._admits(linked := request.query_params.get("token")) and linked:
            return self._signed_in(request, linked)
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._admits(bearer or request.cookies.get(self._cookie)):
            return None
        if path == "/":
            return FileResponse(STATIC / "locked.html", 401, {"Cache-Control": "no-store"})
        return _refusal(401, "open the link that `ndcmh browse` printed, which holds its token")

    def _is_own_host(self, header: str) -> bool:
        """Return False for a name that another site could have pointed at this address."""
        try:
            host = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        if self._is_local:
            return bool(host) and is_loopback(f"{host}:0")
        try:
            ipaddress.ip_address(host)
        except ValueError:  # with TLS, the browser has checked the name against the certificate
            return host in self._names or self._guard.certificate is not None
        return True

    def _admits(self, token: str | None) -> bool:
        try:
            self._guard.check(token, writes=False)
        except UnauthenticatedError:
            return False
        return True

    def _signed_in(self, request: Request, token: str) -> Response:
        """Move the token from the address bar to a cookie."""
        rest = request.url.remove_query_params("token").query
        response = RedirectResponse(f"/?{rest}" if rest else "/", 303)
        has_tls = self._guard.certificate is not None
        response.set_cookie(self._cookie, token, COOKIE_S, secure=has_tls, httponly=True)
        return response


def _is_from_elsewhere(request: Request) -> bool:
    """Return whether another origin made the request, other than by a link to the page itself."""
    headers = request.headers
    origin = headers.get("origin")
    if origin is not None and origin.partition("://")[2] != headers["host"]:
        return True
    is_link = request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("same-origin", "none") and not is_link


def _refusal(status: int, reason: str) -> Response:
    return JSONResponse({"error": reason}, status)
