"""The sizes of messages, against protobuf's own."""

import numpy as np
import pytest

from ndcmh.v1.cloud_pb2 import SearchReply
from ndcmh_sim.wire.messages import Messages


@pytest.mark.parametrize("around", [2, 2**7, 2**14, 2**21])
def test_sizes_are_protobuf_s_own_where_a_length_takes_another_byte(around):
    sizes = np.arange(max(0, around - 24), around + 2)
    messages = Messages("a", "b", 8, 1, plain=False, with_payloads=True, sends_codes=False)
    hit = {"counts": bytes(4), "ids": bytes(8), "distances": bytes(2)}
    replies = [SearchReply(hits=hit | {"payloads": [{"data": bytes(n)}]}) for n in sizes.tolist()]
    assert messages.hits(sizes[:, None]).tolist() == [reply.ByteSize() for reply in replies]
