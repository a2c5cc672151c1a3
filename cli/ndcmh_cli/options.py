"""The options that several commands share, each declared once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, Signature, isclass, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from ndcmh.errors import InvalidInputError

if TYPE_CHECKING:
    from ndcmh.client.blocking import Client, EdgeClient
    from ndcmh.datasets.dataset import Dataset
    from ndcmh.protocol.security import Credentials, Guard

CLOUD_ADDRESS, FOG_ADDRESS = "127.0.0.1:50051", "127.0.0.1:50061"

DataPath = Annotated[
    Path,
    Argument(metavar="DATA", help="A manifest, folder, COCO file, label list or feature file."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
Seed = Annotated[int, Option(min=0, help="The seed of every random choice.")]
CloudAddress = Annotated[
    str, Option("--cloud", metavar="HOST:PORT", envvar="NDCMH_CLOUD", help="The cloud.")
]
FogAddresses = Annotated[
    str,
    Option(metavar="HOST:PORT,...", envvar="NDCMH_FOG", help="Fog nodes, to fail over between."),
]
CollectionName = Annotated[str, Option(help="A collection or alias, if the cloud has several.")]
Listen = Annotated[str, Option(metavar="HOST:PORT", help="Where to listen.")]
MetricsAddress = Annotated[
    str | None, Option("--metrics", metavar="HOST:PORT", help="Serve Prometheus metrics here.")
]
RayAddress = Annotated[
    str | None, Option(metavar="HOST:PORT", help='A Ray cluster to join; "auto" finds a local one.')
]


class Group:
    """A dataclass of options. A command that has a parameter of this type takes them all."""


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with each Group parameter replaced by the group's own options."""
    parameters, groups = dict[str, Parameter](), {}
    for name, parameter in signature(command).parameters.items():
        members = {name: parameter}
        if isclass(parameter.annotation) and issubclass(parameter.annotation, Group):
            members = dict(signature(parameter.annotation).parameters)
            groups[name] = parameter.annotation, list(members)
        parameters |= {
            key: each.replace(kind=Parameter.KEYWORD_ONLY) for key, each in members.items()
        }

    @wraps(command)
    def run(**given: Any) -> None:
        made = {name: kind(**{k: given[k] for k in keys}) for name, (kind, keys) in groups.items()}
        command(
            **{key: given[key] for key in signature(command).parameters if key not in made}, **made
        )

    run.__signature__ = Signature(list(parameters.values()))  # type: ignore[attr-defined]
    run.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return run


def assignments(pairs: list[str] | None, option: str) -> dict[str, str]:
    """Return the NAME=VALUE pairs of a repeated option."""
    if bad := [pair for pair in pairs or () if not all(pair.partition("="))]:
        raise InvalidInputError(f"{option} takes NAME=VALUE, not {bad[0]!r}")
    return dict(pair.split("=", 1) for pair in pairs or ())


@dataclass(frozen=True)
class DataOptions(Group):
    """How to read DATA, where it does not say so itself."""

    view: Annotated[
        list[str] | None, Option(metavar="MODALITY=NAME", help="A modality's column or variable.")
    ] = None
    labels: Annotated[
        str | None, Option(metavar="NAME", help='The labels\' column or variable; "" for none.')
    ] = None
    ids: Annotated[str | None, Option(metavar="NAME", help='The ids\' column; "" for none.')] = None
    root: Annotated[Path | None, Option(help="The folder that relative paths start from.")] = None
    encoding: Annotated[str | None, Option(help="The text encoding, if not UTF-8.")] = None
    items_in: Annotated[
        Literal["rows", "columns"] | None, Option(help="Where a feature matrix has its items.")
    ] = None
    split_file: Annotated[Path | None, Option(help="A split that --save-split wrote.")] = None
    split_seed: Annotated[int, Option(min=0, help="The seed of a split that is made.")] = 0

    def load(self, path: Path, known_classes: tuple[str, ...] = ()) -> "Dataset":
        from ndcmh.datasets.load import load_dataset

        return load_dataset(
            path,
            views=assignments(self.view, "--view"),
            labels=self.labels,
            ids=self.ids,
            root=self.root,
            encoding=self.encoding,
            items_in=self.items_in,
            split=self.split_file,
            seed=self.split_seed,
            known_classes=known_classes,
        )


Insecure = Annotated[
    bool, Option("--insecure", help="Allow tokens in the clear, and open ports, beyond loopback.")
]


@dataclass(frozen=True)
class Access(Group):
    """What to trust and present when calling a server."""

    token_file: Annotated[Path | None, Option(help="Holds the token; or set NDCMH_TOKEN.")] = None
    tls: Annotated[bool, Option("--tls", help="Use TLS with the system's authorities.")] = False
    ca: Annotated[Path | None, Option(envvar="NDCMH_CA", help="Use TLS with this authority.")] = (
        None
    )
    client_cert: Annotated[Path | None, Option(help="A client certificate to present.")] = None
    client_key: Annotated[Path | None, Option(help="The client certificate's key.")] = None
    insecure: Insecure = False

    def credentials(self) -> "Credentials":
        from ndcmh.protocol.security import Credentials

        return Credentials.load(
            self.token_file,
            tls=self.tls,
            ca=self.ca,
            certificate=self.client_cert,
            key=self.client_key,
            allow_insecure=self.insecure,
        )

    def cloud(self, address: str, **options: Any) -> "Client":
        from ndcmh.client.blocking import Client

        return Client(address, self.credentials(), **options)

    def fog(self, addresses: str) -> "EdgeClient":
        from ndcmh.client.blocking import EdgeClient

        return EdgeClient(addresses, self.credentials())


@dataclass(frozen=True)
class Cloud(Access):
    """The cloud to call."""

    address: CloudAddress = CLOUD_ADDRESS

    def client(self) -> "Client":
        return self.cloud(self.address)


@dataclass(frozen=True)
class Admission(Group):
    """What a server presents to its callers, and demands of them."""

    tls_cert: Annotated[Path | None, Option(help="The server's certificate (PEM).")] = None
    tls_key: Annotated[Path | None, Option(help="The certificate's key (PEM).")] = None
    client_ca: Annotated[Path | None, Option(help="Demand certificates from this authority.")] = (
        None
    )
    read_token_file: Annotated[
        Path | None, Option(help="Holds the token that may read; or set NDCMH_READ_TOKEN.")
    ] = None
    write_token_file: Annotated[
        Path | None, Option(help="Holds the token that may do all; or set NDCMH_WRITE_TOKEN.")
    ] = None
    insecure: Insecure = False

    def guard(self) -> "Guard":
        from ndcmh.protocol.security import Guard

        return Guard.load(
            self.read_token_file,
            self.write_token_file,
            certificate=self.tls_cert,
            key=self.tls_key,
            client_ca=self.client_ca,
            allow_insecure=self.insecure,
        )
