"""ndcmh collections, models, backup and restore"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, confirm

from ndcmh.errors import AlreadyExistsError, InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import AsJson, Cloud

if TYPE_CHECKING:
    from ndcmh.core.records import CollectionInfo

Version = Annotated[str | None, Option("--model", metavar="VERSION", help="A published model.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]


def _check_new(file: Path, overwrite: bool) -> None:
    if file.exists() and not overwrite:
        raise AlreadyExistsError(f"{file} exists; choose another name, or add --overwrite")


def _state_of(collection: "CollectionInfo") -> str:
    if collection.rollout:
        return f" ({'read-only ' if collection.read_only else ''}during {collection.rollout})"
    return " (read-only)" if collection.read_only else ""


def _show(collections: "list[CollectionInfo]", as_json: bool) -> None:
    if as_json:
        return output.print_json([asdict(each) for each in collections])
    rows = [
        (
            each.name + _state_of(each),
            ", ".join(each.aliases),
            each.n_bits,
            each.model,
            ", ".join(f"{modality}: {count:,}" for modality, count in each.counts.items()),
        )
        for each in collections
    ]
    return output.print_table("", ("collection", "aliases", "bits", "model", "items"), rows)


def list_collections(server: Cloud, as_json: AsJson = False) -> None:
    """List the collections, with their aliases, models and sizes."""
    with server.client() as client:
        _show(client.list_collections(), as_json)


def describe(collection: str, server: Cloud, as_json: AsJson = False) -> None:
    """Show one collection."""
    with server.client() as client:
        _show([client.describe_collection(collection)], as_json)


def create(
    collection: str,
    server: Cloud,
    bits: Annotated[int | None, Option(help="The code length, if there is no model.")] = None,
    model: Version = None,
) -> None:
    """Create a collection of codes of one length, or one bound to a model."""
    if bits is None and model is None:
        raise InvalidInputError("give the code length with --bits, or a published --model")
    with server.client() as client:
        client.create_collection(collection, bits, model=model)
    describe(collection, server)


def update(
    collection: str,
    server: Cloud,
    model: Version = None,
    read_only: Annotated[
        bool | None, Option("--read-only/--writable", help="Refuse or allow writes.")
    ] = None,
    rename: Annotated[str | None, Option(help="A new name; the old one becomes an alias.")] = None,
) -> None:
    """Switch a collection's model within its code space, freeze or thaw it, or rename it."""
    with server.client() as client:
        client.update_collection(collection, model=model, read_only=read_only, rename=rename)
    describe(collection, server)


def drop(
    collection: str,
    server: Cloud,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove a collection and all its items."""
    with server.client() as client:
        n_items = sum(client.describe_collection(collection).counts.values())
        if n_items and not yes:
            confirm(f"Drop {collection!r} and its {n_items:,} items for good?", abort=True)
        client.drop_collection(collection)
    output.say(f"Dropped {collection!r}")


def alias(
    name: str,
    server: Cloud,
    collection: Annotated[str, Argument(help='Its collection, or "" to remove the alias.')],
    force: Annotated[bool, Option("--force", help="Move it even if that hides items.")] = False,
) -> None:
    """Create, move or remove an alias, atomically."""
    with server.client() as client:
        client.set_alias(name, collection, force=force)
    output.say(f"{name!r} now stands for {collection!r}" if collection else f"Removed {name!r}")


def list_models(server: Cloud, as_json: AsJson = False) -> None:
    """List the published models, oldest first."""
    with server.client() as client:
        models = client.list_models()
    if as_json:
        return output.print_json([asdict(model) for model in models])
    rows = [
        (m.version, m.parent, m.code_bits, ", ".join(m.modalities), f"{m.size_bytes:,}")
        for m in models
    ]
    return output.print_table("", ("version", "parent", "bits", "modalities", "bytes"), rows)


def publish(
    file: Path,
    server: Cloud,
    collection: Annotated[str, Option(help="Create or switch this collection to use it.")] = "",
) -> None:
    """Publish a model file, and print its version."""
    from ndcmh.hashing.model import HashModel

    model = HashModel.load(file)
    with server.client() as client:
        client.publish_model(model, collection)
    output.say(model.version)
    if not collection:
        output.note("To have the fog use it, add --collection NAME, or run `ndcmh rollout`.")


def fetch(
    name: Annotated[str, Argument(help="A version, or a collection for the one that it uses.")],
    out: Annotated[Path, Option(help="The file to write.")],
    server: Cloud,
    modality: Annotated[list[str] | None, Option(help="Only these hash functions.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Save a published model."""
    _check_new(out, overwrite)
    with server.client() as client:
        model = client.fetch_model(name, modality or ())
    model.save(out)
    output.say(f"Saved {model.version} to {out}")


def drop_model(version: str, server: Cloud) -> None:
    """Remove a published model that no collection uses."""
    with server.client() as client:
        client.drop_model(version)
    output.say(f"Dropped {version}")


def watch(server: Cloud) -> None:
    """Print the catalog as a line of JSON, now and whenever it changes."""
    with server.client() as client:
        for listing in client.watch():
            output.say(json.dumps(asdict(listing)))


def backup(file: Path, server: Cloud, overwrite: Overwrite = False) -> None:
    """Copy a running cloud's whole store to a local file."""
    _check_new(file, overwrite)
    with server.client() as client:
        client.backup(file)
    output.say(f"Wrote {file.stat().st_size:,} bytes to {file}")


def restore(
    file: Path, data_dir: Annotated[Path, Option(help="A folder with no store in it.")]
) -> None:
    """Check a backup, and make a data folder of it."""
    from ndcmh_server.store import backups

    output.say(f"Restored {backups.restore(file, data_dir):,} writes to {data_dir}")


_COLLECTIONS = {"list": list_collections} | {
    each.__name__: each for each in (describe, create, update, drop, alias)
}
_MODELS = {
    "list": list_models,
    "publish": publish,
    "fetch": fetch,
    "drop": drop_model,
    "watch": watch,
}
COMMANDS = {
    "backup": backup,
    "restore": restore,
    "collections": ("Manage collections and aliases.", _COLLECTIONS),
    "models": ("Manage published models.", _MODELS),
}
