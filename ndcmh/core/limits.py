"""Every stated limit, and the one check that refuses input past them."""

from typing import NamedTuple

from ndcmh.errors import LimitExceededError

MIB = 1 << 20


class Limit(NamedTuple):
    """The greatest accepted value of a quantity, which `what` names in the error."""

    what: str
    most: int

    def check(self, value: int) -> None:
        """Raise LimitExceededError, naming the limit, if `value` is past it."""
        if value > self.most:
            raise LimitExceededError(f"{self.what}: {value:,} is past the limit of {self.most:,}")


# The heaviest weighted distance of the widest code, 15 * 4096, fits in 16 bits.
CODE_BITS = Limit("bits in a code", 4096)
IMAGE_PIXELS = Limit("pixels in an image", 80_000_000)
JPEG_PIXELS = Limit("pixels in a JPEG image", 256_000_000)  # it is decoded at a reduced size
IMAGE_SIDE = Limit("pixels along a side of an image", 1_000_000)
AUDIO_SECONDS = Limit("seconds in a sound", 8000)  # the limit on samples, at 8 kHz
AUDIO_SAMPLES = Limit("samples in a sound, all channels together", 64_000_000)
AUDIO_PACKETS = Limit("packets in an M4A sound", 1_000_000)
VIDEO_SECONDS = Limit("seconds in a video", 4 * 3600)
VIDEO_BYTES = Limit("bytes in a video's file", 64 * 1024 * MIB)
VIDEO_PIXELS = Limit("pixels in a frame of a video", 40_000_000)  # 8K has 35 million
TEXT_CHARACTERS = Limit("characters in a text", 1_000_000)
TOWER_CHARACTERS = Limit("characters in a text for a two-tower network", 32_768)
TOWER_TOKENS = Limit("tokens in a text for a two-tower network", 8192)

# The rest apply to the services only.
K = Limit("k plus offset", 100_000)
RADIUS_HITS = Limit("hits of one radius query without k", 100_000)
QUERIES = Limit("queries in a request", 100_000)
HITS = Limit("hits in a reply", 10_000_000)
DETAILED_HITS = Limit("hits with keys, tags or payloads in a reply", 2_000_000)
BATCH_ITEMS = Limit("items in a batch", 1_000_000)
BATCH_TAGS = Limit("distinct tags and fields in a batch", 200_000)
RAW_ITEMS = Limit("raw items in a request to the fog", 10_000)
DECODING_BYTES = Limit("bytes of memory to decode an image", 768 * MIB)
GET_ITEMS = Limit("ids in one Get call", 100_000)
MESSAGE_BYTES = Limit("bytes in a request or reply, all parts together", 256 * MIB)
PAYLOAD_BYTES = Limit("bytes in a payload", 32 * MIB)
UPLOAD_BYTES = Limit("bytes in a file given to the search page", PAYLOAD_BYTES.most)
METADATA_BYTES = Limit("bytes in a payload's URI and metadata", MIB)
METADATA_DEPTH = Limit("levels of nesting in metadata", 64)
KEY_BYTES = Limit("bytes in a key", 1024)
NAME_BYTES = Limit("bytes in a name, tag, field's name or request id", 255)
FILTER_TAGS = Limit("tags in a filter", 1024)
FILTER_RANGES = Limit("ranges in a filter", 16)
MATCHED_ITEMS = Limit("items of a table that one filter deletes or edits", 1_000_000)
EDIT_NAMES = Limit("tags and fields in an edit", 1024)
COLLECTIONS = Limit("collections and aliases", 4096)
MODALITIES = Limit("modalities in a collection", 64)
MODELS = Limit("published models", 4096)
SHARDS = Limit("shards", 1024)
STREAMS = Limit("calls and streams open on a server", 16_384)
