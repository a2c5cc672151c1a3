"""A client that needs only gRPC and stubs made from the .proto files, as in any other language.

    python own_client.py HOST:PORT [CA_FILE]

It creates the collection "example", uses it and drops it. NDCMH_TOKEN holds any token.
docs/guides/service.md shows how to make the stubs.
"""

import os
import struct
import sys
import uuid
from pathlib import Path

import grpc

from ndcmh.v1 import cloud_pb2 as pb
from ndcmh.v1 import cloud_pb2_grpc

FRAGMENT_BYTES = 1 << 20
TABLE = {"collection": "example", "modality": "image"}


def split(request):
    """Yield a request of any size as fragments. One under 34 MiB may also be sent as it is."""
    data = request.SerializeToString()
    for start in range(0, len(data), FRAGMENT_BYTES):
        end = start + FRAGMENT_BYTES
        yield type(request)(fragment={"data": data[start:end], "last": end >= len(data)})


def joined(replies):
    """Yield the whole replies of a stream, in which the large ones come as fragments."""
    data = b""
    for reply in replies:
        data += reply.fragment.data
        if not reply.HasField("fragment"):
            yield reply
        elif reply.fragment.last:
            yield type(reply).FromString(data)
            data = b""


def unpacked(kind, data):
    """Return a packed array. `kind` is "Q" for ids, "I" for counts and "H" for distances."""
    return [number for (number,) in struct.iter_unpack(f"<{kind}", data)]


def use(cloud, call):
    items = pb.Items(
        keys=["cat.jpg", "dog.jpg"],
        codes=bytes.fromhex("00ff0f0f"),  # two codes of 16 bits
        tags=[{"tag": "cat", "rows": struct.pack("<I", 0)}],
        payloads=[{"data": bytes(5 << 20)}, {"uri": "s3://photos/dog.jpg"}],
    )
    upsert = pb.UpsertRequest(**TABLE, items=items, request_id=str(uuid.uuid4()))
    print("stored", cloud.Upsert(split(upsert), **call).changed)

    options = {"k": 5, "with_keys": True, "filter": {"none_of": ["cat"]}}
    search = pb.SearchRequest(**TABLE, codes=b"\x0f\x0e", options=options)
    hits = cloud.Search(search, **call).hits
    print("found", hits.keys, "at", unpacked("H", hits.distances))

    mistake = pb.SearchRequest(collection="absent")
    for reply in joined(cloud.SearchStream(iter([mistake, search]), **call)):
        print("streamed", reply.error.message if reply.HasField("error") else reply.hits.keys)

    delete = pb.DeleteRequest(**TABLE, keys=["dog.jpg"])
    print("deleted", cloud.Delete(iter([delete]), **call).changed)
    for page in joined(cloud.Export(pb.ExportRequest(**TABLE, with_payloads=True), **call)):
        print("exported", page.items.keys, [len(each.data) for each in page.items.payloads])


def main(address, ca_file=None):
    token = os.environ.get("NDCMH_TOKEN")
    call = {"timeout": 30, "metadata": [("authorization", f"Bearer {token}")] if token else []}
    if ca_file:
        tls = grpc.ssl_channel_credentials(Path(ca_file).read_bytes())
        channel = grpc.secure_channel(address, tls)
    else:
        channel = grpc.insecure_channel(address)
    with channel:
        cloud = cloud_pb2_grpc.CloudStub(channel)
        cloud.CreateCollection(pb.CreateCollectionRequest(name="example", n_bits=16), **call)
        try:
            use(cloud, call)
        finally:
            cloud.DropCollection(pb.DropRequest(name="example"), **call)


if __name__ == "__main__":
    main(*sys.argv[1:])
