"""Idle two-way streams, kept because a request on an open stream is cheaper than a new call."""

from contextlib import suppress

from ndcmh.client.channels import Channel, Metadata, Stream

MAX_STREAMS_PER_KEY = 64
MAX_KEYS = 8  # a fog node opens streams under each of its callers' tokens

StreamKey = tuple[Channel, str, Metadata]  # where a stream goes, its method's path, and its token


class StreamPool:
    """Threads may share it. It takes no lock, since a forked child could inherit that locked."""

    def __init__(self) -> None:
        self._idle: dict[StreamKey, list[Stream]] = {}

    def take(self, key: StreamKey) -> Stream:
        """Return an idle stream, or else a new one."""
        try:
            return self._idle[key].pop()
        except (KeyError, IndexError):
            channel, path, metadata = key
            return channel.open_two_way(path, metadata)

    def put_back(self, key: StreamKey, stream: Stream) -> None:
        """Keep a stream whose requests have all been answered, if there is room."""
        if key not in self._idle:
            for oldest in list(self._idle)[: 1 - MAX_KEYS]:
                self.discard(oldest)
        streams = self._idle.setdefault(key, [])
        if len(streams) < MAX_STREAMS_PER_KEY:
            streams.append(stream)
        else:
            stream.cancel()

    def discard(self, key: StreamKey) -> None:
        """Cancel the idle streams of one key."""
        streams = self._idle.pop(key, [])
        with suppress(IndexError):  # another thread may be taking them too
            while True:
                streams.pop().cancel()

    def clear(self) -> None:
        """Cancel all idle streams."""
        for key in list(self._idle):
            self.discard(key)
