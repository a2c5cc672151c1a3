"""Opening a data folder: creating or upgrading its store, and checking that no write is missing."""

import logging
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path

from ndcmh.errors import DataLossError
from ndcmh_server.catalog import Catalog
from ndcmh_server.state import State
from ndcmh_server.store import acknowledged, database, facts
from ndcmh_server.store.acknowledged import AcknowledgedFile, read_acknowledged

log = logging.getLogger(__name__)


def create_if_absent(path: Path) -> None:
    """Make an empty store at `path`, unless there is one or the folder shows that there was."""
    if path.exists():
        return
    if path.with_name(f"{path.name}-wal").exists():
        raise database.damaged(f"{path} is missing, but its log is there")
    _check_acknowledged(path.parent, 0)
    with database.creating(path) as new:
        facts.begin_epoch(new, 0)
        facts.write_fact(new, 0, facts.CATALOG, Catalog().to_json())
    AcknowledgedFile(path.parent, 0).close()


def prepare_for_writing(connection: sqlite3.Connection, path: Path) -> AcknowledgedFile:
    """Check the store and bring it to the present format.

    If acknowledged writes may have been lost unnoticed, it begins a new epoch, so that their
    sequence numbers are not used again.
    """
    database.verify(connection, path)
    sequence = facts.read_fact(connection, 0, facts.HEAD)["sequence"]
    is_exact = _check_acknowledged(path.parent, sequence)
    if database.format_of(connection) == 1:
        upgrade_format_1(connection)
        shutil.rmtree(path.with_name("scratch"), ignore_errors=True)  # backups cut short
        path.with_name("lock").unlink(missing_ok=True)
    elif not is_exact:
        log.warning("cannot tell whether the last writes before this start were kept: new epoch")
        with database.transaction(connection):
            facts.begin_epoch(connection, sequence)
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
        catalog = _with_history(facts.read_state(connection))
        facts.write_fact(connection, 0, facts.CATALOG, catalog.to_json())
        connection.execute(f"PRAGMA user_version = {database.FORMAT}")


def _with_history(state: State) -> Catalog:
    """Recognise what a rollout left: a read-only collection without aliases, and its successor."""
    catalog = state.catalog
    retired = [
        replace(each, retired=True)
        for each in sorted(catalog.collections.values(), key=state.last_write)
        if each.read_only and not catalog.aliases_of(each.name)
    ]
    for collection in retired:
        catalog = catalog.with_collection(collection)
    for alias in state.catalog.aliases.values():
        current = catalog.collections[alias.collection]
        earlier = [each for each in retired if state.last_write(each) < state.last_write(current)]
        is_unwritten = state.last_write(current) < alias.moved_at
        if earlier and is_unwritten and state.counts(earlier[-1]) == state.counts(current):
            revision = state.revision(earlier[-1])
            catalog = catalog.with_collection(
                replace(current, revision=revision, revised_at=state.sequence)
            )
    return catalog
