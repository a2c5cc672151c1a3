"""Conversion of a change stream's messages."""

from dataclasses import replace

from ndcmh.core.arrays import Ids
from ndcmh.core.changes import Change, Position
from ndcmh.core.records import Records
from ndcmh.protocol import wire
from ndcmh.v1 import cloud_pb2 as pb

HEARTBEAT_S = 1.0  # the longest that the cloud leaves a stream silent


def change_message(sequence: int, modality: str, change: Records | Ids) -> pb.Change:
    if not isinstance(change, Records):
        return pb.Change(sequence=sequence, modality=modality, deleted=change.tobytes())
    fields = wire.items_fields(replace(change, payloads=None, sources=None))
    if change.keys and all(change.keys):
        del fields["ids"]  # they follow from the keys
    return pb.Change(sequence=sequence, modality=modality, upserted=fields)


def read_change(message: pb.Change, n_bits: int) -> Change:
    if message.HasField("upserted"):
        records = wire.read_items(message.upserted, n_bits)
        return Change(message.sequence, message.modality, records, None)
    return Change(message.sequence, message.modality, None, wire.read_ids(message.deleted))


def follow_request(collection: str, after: Position | None) -> pb.FollowRequest:
    if after is None:
        return pb.FollowRequest(collection=collection)
    return pb.FollowRequest(
        collection=collection, sequence=after.sequence, lineage=after.lineage, run=after.run
    )


def read_position(header: pb.FollowHeader, sequence: int) -> Position:
    return Position(sequence, header.epoch, header.lineage, header.run)
