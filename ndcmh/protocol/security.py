"""TLS and tokens, for both ends of a call."""

import hmac
import ipaddress
import os
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import grpc

from ndcmh.errors import InvalidInputError, PermissionDeniedError, UnauthenticatedError

FilePath = str | os.PathLike[str] | None


def split_address(address: str) -> tuple[str, int]:
    """Return the host and port of HOST:PORT."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65_535:
        raise InvalidInputError(
            f"an address is HOST:PORT, such as 127.0.0.1:50051, not {address!r}"
        )
    return host, int(port)


def is_loopback(address: str) -> bool:
    """Return whether only this machine can be at the other end of HOST:PORT."""
    host = split_address(address)[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read_token(file: FilePath, variable: str) -> str | None:
    """Return the token in `file`, or else in the environment variable, if there is one."""
    if file is None and variable not in os.environ:
        return None
    if file is None:
        return _check_token(os.environ[variable].strip(), variable)
    return _check_token(Path(file).read_text("utf-8-sig", "replace").strip(), str(file))


def _check_token(token: str, source: str) -> str:
    if not token or not token.isascii() or not token.isprintable():
        raise InvalidInputError(f"the token in {source} must be one line of ASCII, and not empty")
    return token


def _read_pem(file: FilePath) -> bytes | None:
    if file is None:
        return None
    data = Path(file).read_bytes()
    if b"-----BEGIN" not in data:
        raise InvalidInputError(f"{file} is not a certificate or key in PEM form")
    return data


def _system_authorities() -> bytes:
    """Return the certificates that OpenSSL trusts here, as PEM. gRPC would use its own list."""
    paths = ssl.get_default_verify_paths()
    files = [Path(paths.cafile)] if paths.cafile else []
    folders = os.environ.get(paths.openssl_capath_env, paths.openssl_capath)
    for folder in filter(None, folders.split(os.pathsep)):
        files += Path(folder).glob("????????.[0-9]*")  # OpenSSL finds them by a hash of the subject
    certificates = []
    for file in files:
        with suppress(OSError):  # such as the link to an authority that was removed
            certificates.append(file.read_bytes())
    return b"\n".join(certificates)


def _check_pair(certificate: bytes | None, key: bytes | None) -> None:
    if (certificate is None) != (key is None):
        raise InvalidInputError("a TLS certificate and its key must be given together")


@dataclass(frozen=True)
class Credentials:
    """What a client trusts and presents. TLS is used if `tls` is set or any certificate is given.

    Attributes:
        token: The bearer token: one line of ASCII.
        tls: Use TLS, trusting the system's authorities unless `ca` is given.
        ca: The certificates of the authorities to trust, as PEM.
        certificate: The client's own certificate as PEM, for a server that demands one.
        key: That certificate's private key, as PEM.
        allow_insecure: Send the token in the clear even beyond loopback.

    Raises:
        InvalidInputError: The token is malformed, or a certificate lacks its key.
    """

    token: str | None = field(default=None, repr=False)
    tls: bool = False
    ca: bytes | None = field(default=None, repr=False)
    certificate: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    allow_insecure: bool = False

    def __post_init__(self) -> None:
        _check_pair(self.certificate, self.key)
        if self.token is not None:
            _check_token(self.token, "Credentials")

    @classmethod
    def load(
        cls,
        token_file: FilePath = None,
        *,
        tls: bool = False,
        ca: FilePath = None,
        certificate: FilePath = None,
        key: FilePath = None,
        allow_insecure: bool = False,
    ) -> Self:
        """Read from files. Without `token_file`, NDCMH_TOKEN holds the token, if there is one."""
        token = _read_token(token_file, "NDCMH_TOKEN")
        return cls(
            token, tls, _read_pem(ca), _read_pem(certificate), _read_pem(key), allow_insecure
        )

    def for_channel(self, address: str) -> grpc.ChannelCredentials | None:
        """Return the TLS settings for a channel to `address`, or None for plain TCP."""
        is_local = is_loopback(address)
        if self.tls or self.ca or self.certificate:
            authorities = self.ca or _system_authorities() or None
            return grpc.ssl_channel_credentials(authorities, self.key, self.certificate)
        if self.token and not is_local and not self.allow_insecure:
            raise InvalidInputError(
                f"tokens would travel to {address} in the clear; use TLS, or else --insecure"
            )
        return None


@dataclass(frozen=True)
class Guard:
    """What a server presents and demands. With either token set, every call needs one.

    Attributes:
        read_token: Allows the calls that read.
        write_token: Allows every call.
        certificate: The server's TLS certificate, as PEM.
        key: That certificate's private key, as PEM.
        client_ca: If given, callers need a certificate from this authority, as PEM.
        allow_insecure: Listen beyond loopback even without TLS and a way to identify callers.

    Raises:
        InvalidInputError: A token is malformed, the two are equal, or a TLS setting lacks another.
    """

    read_token: str | None = field(default=None, repr=False)
    write_token: str | None = field(default=None, repr=False)
    certificate: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    client_ca: bytes | None = field(default=None, repr=False)
    allow_insecure: bool = False

    def __post_init__(self) -> None:
        _check_pair(self.certificate, self.key)
        for token in (self.read_token, self.write_token):
            if token is not None:  # an empty one would leave the server open
                _check_token(token, "Guard")
        if self.client_ca and not self.certificate:
            raise InvalidInputError("client certificates need TLS; give --tls-cert and --tls-key")
        if self.read_token and self.read_token == self.write_token:
            raise InvalidInputError("the read and write tokens must differ")

    @classmethod
    def load(
        cls,
        read_token_file: FilePath = None,
        write_token_file: FilePath = None,
        *,
        certificate: FilePath = None,
        key: FilePath = None,
        client_ca: FilePath = None,
        allow_insecure: bool = False,
    ) -> Self:
        """Read from files. Tokens may instead be in NDCMH_READ_TOKEN and NDCMH_WRITE_TOKEN."""
        read = _read_token(read_token_file, "NDCMH_READ_TOKEN")
        write = _read_token(write_token_file, "NDCMH_WRITE_TOKEN")
        return cls(
            read,
            write,
            _read_pem(certificate),
            _read_pem(key),
            _read_pem(client_ca),
            allow_insecure,
        )

    @property
    def identifies_callers(self) -> bool:
        """Whether callers need a token or a certificate."""
        return bool(self.read_token or self.write_token or self.client_ca)

    def for_port(self, address: str) -> grpc.ServerCredentials | None:
        """Return the TLS settings for listening on `address`, or None for plain TCP."""
        is_safe = is_loopback(address) or (self.certificate and self.identifies_callers)
        if not is_safe and not self.allow_insecure:
            raise InvalidInputError(
                f"listening on {address}, beyond loopback, needs TLS (--tls-cert, --tls-key) and "
                "a token or --client-ca; on a network that you trust, --insecure overrides this"
            )
        if self.key is None or self.certificate is None:
            return None
        pairs = [(self.key, self.certificate)]
        return grpc.ssl_server_credentials(pairs, self.client_ca, self.client_ca is not None)

    def check(self, token: str | None, *, writes: bool) -> None:
        """Raise unless the holder of `token` may make a call that reads, or that `writes`."""

        def matches(known: str | None) -> bool:
            return bool(known and token and hmac.compare_digest(known.encode(), token.encode()))

        if not (self.read_token or self.write_token) or matches(self.write_token):
            return
        if not matches(self.read_token):
            raise UnauthenticatedError(
                "the token is not known" if token else "this server needs a token; set NDCMH_TOKEN"
            )
        if writes:
            raise PermissionDeniedError("this call needs the write token, not the read token")
