"""What the gateway's requests and replies become in memory. benchmarks/memory.py checks these."""

from collections.abc import Collection

from ndcmh.core import limits
from ndcmh.core.items import Items
from ndcmh.runtime.passes import REPLY_COPIES
from ndcmh.v1 import cloud_pb2 as pb

DETAIL_BYTES = {"keys": 150, "payloads": 450}  # the objects around an item's row

_CODE_COPIES = 4.5  # sorted, as a segment, as a row of the log, and twice inside SQLite
_PAYLOAD_COPIES = 4  # of one payload at a time
_METADATA_BYTES = 40 * limits.METADATA_BYTES.most  # of one payload, while it is checked
_SHARED_BYTES = 4 * limits.MIB  # smaller writes take turns to copy their payloads in the same room
_TAGGED_ROW_COPIES = 8  # while they are sorted by item and by tag
_TAG_BYTES = 600
_NAME_BYTES = 80  # of a tag or field of an item, while it is edited


def details_bytes(buckets: Collection[str], n_items: int, stored_bytes: int) -> int:
    """Return the memory of a reply with the rows that so many items have on `buckets`."""
    objects = n_items * sum(DETAIL_BYTES[bucket] for bucket in buckets)
    return objects + int(REPLY_COPIES * stored_bytes)


def upsert_bytes(messages: Collection[pb.Items], request_bytes: int) -> int:
    """Return the memory of committing these items, beyond two copies of their request."""
    needed, other_bytes = 0.0, request_bytes
    for items in messages:
        code_bytes = len(items.codes) + len(items.ids)
        tag_bytes = sum(len(tagged.rows) for tagged in items.tags)
        tag_bytes += sum(len(column.rows) + len(column.values) for column in items.fields)
        needed += _CODE_COPIES * code_bytes
        needed += _TAGGED_ROW_COPIES * tag_bytes + _TAG_BYTES * (
            len(items.tags) + len(items.fields)
        )
        needed += DETAIL_BYTES["keys"] * len(items.keys)
        needed += DETAIL_BYTES["payloads"] * len(items.payloads)
        other_bytes -= code_bytes + tag_bytes
    if other_bytes > _SHARED_BYTES and any(items.payloads for items in messages):
        needed += _PAYLOAD_COPIES * min(other_bytes, limits.PAYLOAD_BYTES.most)
        needed += _METADATA_BYTES
    return int(needed + other_bytes / 2)


def delete_bytes(n_ids: int) -> int:
    """Return the memory of committing a delete."""
    return DETAIL_BYTES["keys"] * n_ids


def edit_bytes(items: Items, n_names: int) -> int:
    """Return the memory of committing edited items, which have `n_names` tags and fields in all."""
    return int((1 + _CODE_COPIES) * (items.ids.nbytes + items.codes.nbytes) + _NAME_BYTES * n_names)


def like_bytes(n_queries: int, n_bits: int) -> int:
    """Return the memory of finding stored items' codes to search with."""
    return int(n_queries * (DETAIL_BYTES["keys"] + _CODE_COPIES * n_bits / 8))
