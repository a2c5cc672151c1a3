"""Changing the tags, fields or payloads of rows whose codes are right."""

from collections.abc import Mapping
from typing import Any

from ndcmh.client.blocking import EdgeClient
from ndcmh.core.items import NO_PAYLOAD
from ndcmh.errors import InvalidInputError
from ndcmh_cli.workflows.indexing import Entry
from ndcmh_cli.workflows.sync.stored import StoredRow
from ndcmh_cli.workflows.sync.summary import SyncSummary

ROWS_AT_ONCE = 1000


class Editor:
    """Gathers rows that need the same edit, so that they take one write."""

    def __init__(self, fog: EdgeClient, collection: str, summary: SyncSummary) -> None:
        self._fog, self._collection, self._summary = fog, collection, summary
        self._groups: dict[str, tuple[str, dict[str, Any], list[str]]] = {}
        self._n_waiting = 0

    def settle(self, entry: Entry, stored: StoredRow) -> None:
        """See to it that a stored row gets the entry's tags, fields and payload."""
        edit = _edit_between(stored, entry)
        if not edit:
            self._summary.unchanged += 1
            return
        group = self._groups.setdefault(repr((entry.modality, edit)), (entry.modality, edit, []))
        group[2].append(str(entry.name))
        self._n_waiting += 1
        if self._n_waiting >= ROWS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        """Write the edits that are waiting."""
        for modality, edit, keys in self._groups.values():
            try:
                receipt = self._fog.edit(self._collection, modality, keys, **edit)
            except InvalidInputError as error:  # such as for a tag that is too long
                self._summary.failures += [(modality, key, str(error)) for key in keys]
            else:
                self._summary.edited += receipt.changed
        self._groups.clear()
        self._n_waiting = 0


def _edit_between(stored: StoredRow, entry: Entry) -> dict[str, Any]:
    """Return the arguments of `edit` that make a stored row the entry. They may be none."""
    edit: dict[str, Any] = {}
    if {*entry.tags} != {*stored.tags}:
        edit["tags"] = entry.tags
    if fields := _changed(stored.fields, entry.fields or {}):
        edit["fields"] = fields
    old, new = stored.payload, entry.payload or NO_PAYLOAD
    if new.data != old.data:
        return edit | {"payload": new}
    if new.uri != old.uri:
        edit["uri"] = new.uri
    if metadata := _changed(old.metadata, new.metadata):
        edit["metadata"] = metadata
    return edit


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that differ, with None for each name that is to go."""
    if not old and not new:
        return {}
    before = dict(old.items())
    gone = dict.fromkeys(before.keys() - new.keys())
    return gone | {name: value for name, value in new.items() if value != before.get(name)}
