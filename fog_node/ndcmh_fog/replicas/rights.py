"""Who may search a replica: the holders of the tokens that the cloud accepts."""

import asyncio
import hashlib
import secrets
from dataclasses import dataclass, field, replace

from ndcmh.errors import PermissionDeniedError, UnauthenticatedError, UnavailableError
from ndcmh_fog.uplink import Uplink

MOST_TOKENS = 64  # a cloud has two, but an open one accepts any


@dataclass(frozen=True)
class Accepted:
    """What one run of the cloud has accepted, in a form that is safe to store.

    Attributes:
        run: The run of the cloud, whose tokens cannot change while it lasts.
        is_open: Whether it needs no token.
        salt: For `digests`.
        digests: The scrypt hash of each token.
    """

    run: str = ""
    is_open: bool = False
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    digests: tuple[str, ...] = ()

    def digest(self, token: str | None) -> str:
        data = (token or "").encode(errors="backslashreplace")
        return hashlib.scrypt(data, salt=self.salt.encode(), n=2**14, r=8, p=1, dklen=32).hex()


class Rights:
    """Asks the cloud about each token once a run. `own_token` is the one that follows it."""

    def __init__(self, cloud: Uplink, own_token: str | None) -> None:
        self._cloud, self._own_token = cloud, own_token
        self.accepted = Accepted()
        self._tokens: dict[str | None, str] = {}  # those in use since this process began: digests
        self._hashing = asyncio.Lock()  # so that wrong tokens cannot fill the threads

    def admits(self, token: str | None) -> bool:
        """Return whether the token is known to be good, without hashing it or asking the cloud."""
        return self.accepted.is_open or token in self._tokens

    async def check(self, token: str | None) -> None:
        """Raise what the cloud would, or UnavailableError if only the cloud could tell."""
        before = self.accepted
        if len(before.digests) > len(self._tokens):  # some came from the disk
            digest = await self._digest(token)
            if digest in self.accepted.digests:
                self._tokens[token] = digest
                return
        try:
            await self._cloud.with_token(token).catalog()
        except UnavailableError as error:
            raise UnavailableError(
                f"this node has not seen the cloud accept this token, and cannot ask: {error}"
            ) from None
        if len(self._tokens) >= MOST_TOKENS:
            return
        digest = await self._digest(token)
        if self.accepted.run == before.run:
            self._tokens[token] = digest
            digests = dict.fromkeys([*self.accepted.digests, digest])
            self.accepted = replace(self.accepted, digests=tuple(digests))

    async def adopt(self, run: str) -> None:
        """Keep only the tokens that a new run of the cloud still accepts. It has taken our own."""
        own, tokens = self._own_token, dict[str | None, str]()
        if own is not None:
            for token, digest in list(self._tokens.items()):
                if token != own and await self._is_accepted(token):
                    tokens[token] = digest
            tokens[own] = await self._digest(own)
        self._tokens = tokens
        self.accepted = Accepted(run, own is None, self.accepted.salt, tuple(tokens.values()))

    async def _is_accepted(self, token: str | None) -> bool:
        try:
            await self._cloud.with_token(token).catalog()
        except (UnauthenticatedError, PermissionDeniedError):
            return False
        return True

    async def _digest(self, token: str | None) -> str:
        async with self._hashing:
            known = self._tokens.get(token)  # from a caller who was ahead in the queue
            return known or await asyncio.to_thread(self.accepted.digest, token)
