"""Edit: a change to what stored items have beside their codes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ndcmh.core.fields import EVERY_ROW, Column, Fields, Number, as_value, check_field_name
from ndcmh.core.items import Items, Payload
from ndcmh.core.query import TagFilter, Where, as_filter, as_tags
from ndcmh.core.tagging import NO_TAGS, Tagging
from ndcmh.errors import InvalidInputError

Tags = str | Iterable[str]


@dataclass(frozen=True)
class Edit:
    """The same change to each of some items. What it does not name stays as it is.

    Attributes:
        tags: Replace all the tags.
        remove_tags: Then these go.
        add_tags: Then these are added.
        fields: Values to set by name. None removes a field.
        payload: Replaces the whole payload.
        uri: Then replaces the payload's URI.
        metadata: Values to set by name in its metadata. None removes a name.
    """

    tags: tuple[str, ...] | None = None
    remove_tags: tuple[str, ...] = ()
    add_tags: tuple[str, ...] = ()
    fields: Mapping[str, float | None] = field(default_factory=dict)
    payload: Payload | None = None
    uri: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        *,
        tags: Tags | None = None,
        remove_tags: Tags = (),
        add_tags: Tags = (),
        fields: Mapping[str, Number | None] | None = None,
        payload: Payload | None = None,
        uri: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Self:
        """Check a caller's arguments, of which there must be one at least."""
        for name, given in (("fields", fields), ("metadata", metadata)):
            if given is not None and not isinstance(given, Mapping):
                raise InvalidInputError(f"{name} must map names to values, not be {given!r:.80}")
        if uri is not None and not isinstance(uri, str):
            raise InvalidInputError(f"uri must be a string, not {uri!r:.80}")
        values = {
            check_field_name(name): None if value is None else as_value(name, value)
            for name, value in (fields or {}).items()
        }
        replacing = None if tags is None else as_tags(tags)
        removed, added = as_tags(remove_tags), as_tags(add_tags)
        edit = cls(replacing, removed, added, values, payload, uri, metadata or {})
        if not (edit.changes_tags or edit.fields or edit.changes_payloads):
            raise InvalidInputError("the edit changes nothing; give tags, fields or a payload")
        return edit

    @property
    def changes_tags(self) -> bool:
        return self.tags is not None or bool(self.add_tags or self.remove_tags)

    @property
    def changes_payloads(self) -> bool:
        return self.payload is not None or self.uri is not None or bool(self.metadata)

    @property
    def n_set(self) -> int:
        """The most tags and fields that it gives an item."""
        return len(self.tags or ()) + len(self.add_tags) + len(self.fields)

    def applied_to(self, items: Items) -> Items:
        """Return `items` with their new tags and fields."""
        if self.changes_tags and len(items):
            items = replace(items, tagging=self._tagging(items.tagging, len(items)))
        if self.fields:
            items = replace(items, field_values=self._fields(items.field_values, len(items)))
        return items

    def applied_to_payload(self, old: Payload) -> Payload:
        """Return an item's new payload."""
        payload = old if self.payload is None else self.payload
        if self.uri is not None:
            payload = replace(payload, uri=self.uri)
        if self.metadata:
            metadata = dict(payload.metadata.items())
            for name, value in self.metadata.items():
                if value is None:
                    metadata.pop(name, None)
                else:
                    metadata[name] = value
            payload = replace(payload, metadata=metadata)
        return payload

    def _tagging(self, old: Tagging, n_rows: int) -> Tagging:
        names, offsets, rows = (old if self.tags is None else NO_TAGS).postings()
        spans = pairwise(offsets.tolist())
        by_tag = {name: rows[start:stop] for name, (start, stop) in zip(names, spans, strict=True)}
        every_row = np.arange(n_rows, dtype=np.uint32)
        by_tag |= dict.fromkeys(self.tags or (), every_row)
        for tag in self.remove_tags:
            by_tag.pop(tag, None)
        by_tag |= dict.fromkeys(self.add_tags, every_row)
        if not by_tag:
            return NO_TAGS
        sizes = np.array(list(map(len, by_tag.values())))
        return Tagging.from_postings([*by_tag], sizes, np.concatenate([*by_tag.values()]), n_rows)

    def _fields(self, old: Fields, n_rows: int) -> Fields:
        columns = [column for column in old.columns() if column.name not in self.fields]
        for name, value in self.fields.items():
            if value is not None:
                columns.append(Column(name, EVERY_ROW, np.full(n_rows, value)))
        return Fields.from_columns(columns, n_rows)


def filter_to_change(has_names: bool, where: Where) -> TagFilter | None:
    """Return the filter that chooses the items of an edit or a delete, or None if names do.

    Raises:
        InvalidInputError: There are both or neither, or the filter has no condition. That would
            match every item, and is far likelier to come from an empty list than to be meant.
    """
    if not has_names and where is None:
        raise InvalidInputError("choose the items by their ids or keys, or by a filter `where`")
    if has_names and where is not None:
        raise InvalidInputError("choose the items by their ids or keys, or by a filter, not both")
    chosen = as_filter(where)
    if chosen is None and not has_names:
        raise InvalidInputError(
            "the filter has no condition, so it would match every item; give a tag or a range"
        )
    if chosen is not None and "" in chosen.none_of:
        raise InvalidInputError(
            "the filter keeps the items without an empty tag, which would be all; name the tag"
        )
    return chosen
