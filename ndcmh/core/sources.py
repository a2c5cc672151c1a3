"""What a code was made from, as a digest that is stored beside it."""

import hashlib

UNKNOWN = 0  # the source of a code that no fog node made


def source_of(kind: str, content: str | bytes) -> int:
    """Return the 64-bit digest of a raw item. `kind` is "text", "file" or "vector".

    The kind is part of it, since the same bytes can be both a valid text and a valid vector.
    """
    digest = hashlib.sha256(f"{kind}:".encode())
    digest.update(content.encode() if isinstance(content, str) else content)
    return int.from_bytes(digest.digest()[:8], "little")
