"""Opening a data folder: creating or upgrading its store, and checking that no write is missing."""

import logging
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from ndcmh.core.records import code_space_of
from ndcmh.errors import DataLossError, ResourceExhaustedError
from ndcmh_server.catalog import Catalog, Collection
from ndcmh_server.state import State
from ndcmh_server.store import acknowledged, database, metadata
from ndcmh_server.store.acknowledged import AcknowledgedFile, read_acknowledged

log = logging.getLogger(__name__)


@contextmanager
def needing_room(folder: Path) -> Iterator[None]:
    """Say what to do if the disk has no room to open a store."""
    try:
        yield
    except ResourceExhaustedError:
        raise ResourceExhaustedError(
            f"cannot open {folder}: its disk is full or failing; free a megabyte on it"
        ) from None


def check_or_create(path: Path) -> None:
    """Make an empty store at `path`, unless there is one or the folder shows that there was."""
    if path.exists():
        if path.with_name(f"{path.name}-wal").exists():
            # Read-only, since closing any other connection would remove a damaged WAL.
            with closing(
                sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
            ) as looking:
                _check_acknowledged(path.parent, _sequence(looking))
        return
    if path.with_name(f"{path.name}-wal").exists():
        raise database.damaged(f"{path} is missing, but its log is there")
    _check_acknowledged(path.parent, 0)
    with database.creating(path) as new:
        metadata.begin_epoch(new, 0)
        metadata.write(new, 0, metadata.CATALOG, Catalog().to_json())
    AcknowledgedFile(path.parent, 0).close()


def _sequence(connection: sqlite3.Connection) -> int:
    return int(metadata.read(connection, 0, metadata.HEAD)["sequence"])


def prepare(connection: sqlite3.Connection, path: Path, was_upgraded: bool) -> AcknowledgedFile:
    """Check the store and bring it to the present format.

    If acknowledged writes may have been lost unnoticed, it begins a new epoch, so that their
    sequence numbers are not used again. Format 1 cannot show that, and keeps its epoch unless the
    folder `was_upgraded` before, and so has had its file replaced.
    """
    database.verify(connection, path)
    sequence = _sequence(connection)
    is_exact = _check_acknowledged(path.parent, sequence)
    if database.format_of(connection) == 1:
        upgrade_format_1(connection)
        shutil.rmtree(path.with_name("scratch"), ignore_errors=True)  # backups cut short
        path.with_name("lock").unlink(missing_ok=True)
        is_exact = not was_upgraded
    if not is_exact:
        log.warning("cannot tell whether the last writes before this start were kept: new epoch")
        with database.transaction(connection):
            metadata.begin_epoch(connection, sequence, metadata.read_state(connection).commit_id)
    connection.execute("PRAGMA journal_mode = WAL")
    return AcknowledgedFile(path.parent, sequence)


def _check_acknowledged(folder: Path, sequence: int) -> bool:
    """Raise if writes after `sequence` were acknowledged. Return whether surely none were."""
    last = read_acknowledged(folder)
    if last.sequence > sequence:
        raise DataLossError(
            f"the acknowledged writes {sequence + 1:,} to {last.sequence:,} are missing from "
            f"{folder}. Put {database.FILE_NAME} and {database.FILE_NAME}-wal back as they were, "
            "or restore a backup with `ndcmh restore`. To go on without those writes, in a new "
            f"epoch, remove {folder / acknowledged.FILE_NAME}"
        )
    return last.is_exact


def upgrade_format_1(connection: sqlite3.Connection) -> None:
    """Give each collection the history that format 2 records."""
    # This fails while another program has the file open, as a server of format 1 may.
    connection.execute("PRAGMA journal_mode = DELETE")
    with database.transaction(connection):
        catalog = _with_history(metadata.read_state(connection))
        metadata.write(connection, 0, metadata.CATALOG, catalog.to_json())
        connection.execute(f"PRAGMA user_version = {database.FORMAT}")


def _with_history(state: State) -> Catalog:
    """Recognise what rollouts left: read-only collections that are named after an alias."""
    catalog = state.catalog
    collections = {
        name: replace(
            each,
            origin=-each.number,  # earlier than any write
            deleted_at=state.last_write(each),
            retired=each.read_only and not catalog.aliases_of(name),
        )
        for name, each in catalog.collections.items()
    }
    for current in list(collections.values()):
        aliases = catalog.aliases_of(current.name)
        earlier = [each for each in collections.values() if _was_rolled_out(each, aliases)]
        if not earlier:
            continue
        collections |= {each.name: replace(each, origin=current.origin) for each in earlier}
        last = max(earlier, key=state.last_write)
        switched_at = min(catalog.aliases[alias].moved_at for alias in aliases)
        is_unwritten = state.last_write(last) < state.last_write(current) < switched_at
        if is_unwritten and state.counts(last) == state.counts(current):
            collections[current.name] = replace(
                current, revision=state.last_write(last), revised_at=state.sequence
            )
    return replace(catalog, collections=collections)


def _was_rolled_out(collection: Collection, aliases: list[str]) -> bool:
    ending = rf"-{re.escape(code_space_of(collection.model) or 'old')}(-\d+)?"
    is_named = any(re.fullmatch(re.escape(alias) + ending, collection.name) for alias in aliases)
    return collection.retired and is_named
