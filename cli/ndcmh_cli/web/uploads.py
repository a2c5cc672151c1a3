"""The pictures and sounds that searches were made with, so that a URL can name them."""

import hashlib
from collections import OrderedDict

from ndcmh.core import limits
from ndcmh.core.media import bytes_medium
from ndcmh.errors import InvalidInputError, NotFoundError
from ndcmh_cli.web.media import Media

KEPT_BYTES = 256 * limits.MIB
KEPT_FILES = 1000


def uploaded_media(data: bytes) -> Media:
    """Return an uploaded picture or sound, and refuse any other file."""
    medium = bytes_medium(data)
    if medium not in ("image", "audio"):
        kind = "a video" if medium else "no picture or sound that can be read"
        raise InvalidInputError(f"this file is {kind}; choose a picture")
    return Media(medium, hashlib.sha256(data).hexdigest()[:32], data=data)


class Uploads:
    """The latest files, in memory only, each under its `version`."""

    def __init__(self) -> None:
        self._files = OrderedDict[str, Media]()

    def add(self, media: Media) -> None:
        """Keep a file, and forget those that were used longest ago if there are too many."""
        files = self._files
        files[media.version] = media
        files.move_to_end(media.version)
        while len(files) > KEPT_FILES or sum(len(f.data) for f in files.values()) > KEPT_BYTES:
            files.popitem(last=False)

    def get(self, version: str) -> Media:
        """Return a file, or raise NotFoundError if it has been forgotten."""
        if version not in self._files:
            raise NotFoundError("the file of this search is no longer kept; choose it again")
        self._files.move_to_end(version)
        return self._files[version]
