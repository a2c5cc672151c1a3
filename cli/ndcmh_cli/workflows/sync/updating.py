"""Storing what is new or changed in a data set.

Files take two passes. The first reads none: it settles the items that are as the cloud has them,
and sets the others aside on disk. The second reads and encodes those, so its progress tells the
time that is left. Items without files have their contents at hand, and take only the second.
"""

import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, groupby, takewhile
from typing import IO, TypeVar

from ndcmh.client.edge import Indexed
from ndcmh.core import progress
from ndcmh.core.batches import batched
from ndcmh.errors import InvalidInputError
from ndcmh_cli.workflows.indexing import Entry
from ndcmh_cli.workflows.sync import changes
from ndcmh_cli.workflows.sync.editing import Editor
from ndcmh_cli.workflows.sync.moves import Moves
from ndcmh_cli.workflows.sync.options import SyncOptions
from ndcmh_cli.workflows.sync.reading import Item
from ndcmh_cli.workflows.sync.rows import Row, RowMaker, duration_s
from ndcmh_cli.workflows.sync.seen import Seen
from ndcmh_cli.workflows.sync.stored import Place, StoredRow, StoredRows
from ndcmh_cli.workflows.sync.summary import SyncSummary

COMPARING, ENCODING, ENCODING_VIDEOS = "Comparing", "Encoding", "Encoding seconds of video"

ITEMS_AT_ONCE = 1000

T = TypeVar("T")
Pair = tuple[Row, StoredRow | None]
Send = Callable[[Iterable[Entry]], Generator[tuple[list[Entry], Indexed], None, None]]


class _Spool:
    """Items that wait in a file, each with the steps of progress that it will take."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.n_steps = 0

    def add(self, item: Item, n_steps: int = 1) -> None:
        pickle.dump((item, n_steps), self._file)
        self.n_steps += n_steps

    def __iter__(self) -> Iterator[tuple[Item, int]]:
        self._file.seek(0)
        with suppress(EOFError):
            while True:
                yield pickle.load(self._file)


class Updater:
    """Brings the rows of items up to date, and counts what it does in a summary.

    Attributes:
        seen: The keys of all the rows that the data has.
        moves: The rows that were added.
    """

    def __init__(
        self,
        stored: StoredRows,
        maker: RowMaker,
        send: Send,
        options: SyncOptions,
        summary: SyncSummary,
        stop: threading.Event,
    ) -> None:
        self._stored, self._maker, self._send = stored, maker, send
        self._options, self._summary, self._stop = options, summary, stop
        self._editor = Editor(stored.fog, stored.collection, summary)
        self._filled_tables = set[str]()
        self._n_taken_over = 0
        self.seen, self.moves = Seen(), Moves()

    def update(self, items: Iterable[Item], n_items: int, on_stage: progress.Listener) -> None:
        """Store what is new or changed among the items of one data set."""
        counts = self._stored.fog.describe(self._stored.collection).counts
        self._filled_tables = {modality for modality, n_rows in counts.items() if n_rows}
        remaining = self._until_stopped(map(self._noted, items))
        first = next(remaining, None)
        if first is not None and first.files:
            self._take_two_passes(chain([first], remaining), n_items, on_stage)
        elif first is not None:
            self._encode_stills(chain([first], remaining), on_stage(ENCODING, n_items))
        self._editor.flush()
        if self._n_taken_over:
            self._summary.notes.append(
                f"{self._n_taken_over:,} codes took the place of others that have the same ids and "
                'came from other data. To keep both, give them other ids, or use --ids "".'
            )
            self._n_taken_over = 0

    def _noted(self, item: Item) -> Item:
        for modality in (*item.files, *item.values):
            self.seen.rows[modality].add(item.key)
        self.seen.has_accents |= not item.key.isascii()
        return item

    def _take_two_passes(
        self, items: Iterable[Item], n_items: int, on_stage: progress.Listener
    ) -> None:
        with tempfile.TemporaryFile() as one_file, tempfile.TemporaryFile() as other_file:
            stills, videos = _Spool(one_file), _Spool(other_file)
            for item in self._unsettled(items, on_stage(COMPARING, n_items)):
                if video := self._maker.video_of(item):
                    videos.add(item, duration_s(video))
                else:
                    stills.add(item)
            if stills.n_steps:
                advance = on_stage(ENCODING, stills.n_steps)
                self._encode_stills((item for item, _ in stills), advance)
            if videos.n_steps:
                self._encode_videos(videos, on_stage(ENCODING_VIDEOS, videos.n_steps))

    def _until_stopped(self, values: Iterable[T]) -> Iterator[T]:
        return takewhile(lambda _: not self._stop.is_set(), values)

    def _by_item(self, rows: Iterable[Row]) -> Iterator[Iterator[Pair]]:
        """Yield the rows of each item, each beside what the cloud has in its place."""
        pairs = self._stored.beside(rows, self._place_of)
        return (own for _, own in groupby(pairs, lambda pair: pair[0].item.key))

    def _place_of(self, row: Row) -> Place | None:
        return (row.modality, row.key) if row.modality in self._filled_tables else None

    def _unsettled(self, items: Iterable[Item], advance: progress.Advance) -> Iterator[Item]:
        """Take the first pass, and yield the items that need the second."""
        for part in batched(items, ITEMS_AT_ONCE):
            rows = []
            for item in part:
                may_be_stored = self._filled_tables and not self._options.force
                remembered = self._maker.remembered(item) if may_be_stored else None
                if remembered is None:
                    yield item
                else:
                    rows += remembered
            for pairs in self._by_item(rows):
                yield from self._settle_item(list(pairs))
            advance(len(part))

    def _settle_item(self, pairs: list[Pair]) -> Iterator[Item]:
        """Settle an item that needs no encoding, or else yield what is left to do of it."""
        item = pairs[0][0].item
        changed = {row.modality for row, stored in pairs if self._needs_encoding(row, stored)}
        if not changed.isdisjoint(item.files):
            yield item
            return
        if changed:  # only in a caption, say, for which no video is decoded again
            yield item._replace(files={}, time=pairs[-1][0].time)
            pairs = [pair for pair in pairs if pair[0].modality in item.files]
        for row, stored in pairs:
            if row.key != item.key:
                self.seen.rows[row.modality].add(row.key)
            if stored is not None:
                self._editor.settle(changes.entry_of(row, stored, self._options.keep), stored)
        if pairs and pairs[0][0].key != item.key:
            self.seen.videos.add(item.key)

    def _needs_encoding(self, row: Row, stored: StoredRow | None) -> bool:
        return self._options.force or changes.needs_encoding(row, stored, self._options.keep)

    def _encode_stills(self, items: Iterable[Item], advance: progress.Advance) -> None:
        def entries() -> Iterator[Entry]:
            rows = chain.from_iterable(map(self._read, self._until_stopped(items)))
            for pairs in self._until_stopped(self._by_item(rows)):
                own = list(self._entries(pairs))
                yield from own
                if not own:
                    advance(1)

        for batch in self._store(entries()):
            advance(len({entry.name for entry in batch}))

    def _encode_videos(self, spool: _Spool, advance: progress.Advance) -> None:
        def entries() -> Iterator[Entry]:
            for item, n_seconds in self._until_stopped(spool):
                for pairs in self._by_item(self._until_stopped(self._read(item))):
                    yield from self._entries(timed(self._until_stopped(pairs), n_seconds))

        def timed(pairs: Iterable[Pair], n_seconds: int) -> Iterator[Pair]:
            n_done = 0
            for pair in pairs:
                yield pair
                reached = min(n_seconds, int(pair[0].payload.metadata.get("time_s", n_done)))
                advance(reached - n_done)
                n_done = reached
            advance(n_seconds - n_done)

        for _ in self._store(entries()):
            pass

    def _read(self, item: Item) -> Iterator[Row]:
        """Yield an item's rows. A video that is damaged fails alone, and its old frames stay."""
        has_frames = False
        try:
            for row in self._maker.read(item):
                if row.key != item.key:
                    has_frames = True
                    self.seen.rows[row.modality].add(row.key)
                yield row
        except InvalidInputError as error:
            self._summary.failures.append((next(iter(item.files)), item.key, str(error)))
        else:
            if has_frames:
                self.seen.videos.add(item.key)

    def _entries(self, pairs: Iterable[Pair]) -> Iterator[Entry]:
        """Yield the entries of one item that must be encoded, and settle its other rows."""
        is_replaced, refusal = False, ""
        for row, stored in pairs:
            if stored is not None and not refusal and changes.is_from_other_data(row, stored):
                refusal = self._refusal(stored)
                self._n_taken_over += not refusal
            if refusal:
                self._summary.failures.append((row.modality, row.key, refusal))
                continue
            if stored is None:
                self.moves.note_added(row.key, row.source)
            elif row.modality in row.item.files and stored.source != row.source:
                is_replaced = True
            entry = changes.entry_of(row, stored, self._options.keep, is_replaced=is_replaced)
            if stored is None or self._needs_encoding(row, stored):
                yield entry
            else:
                self._editor.settle(entry, stored)

    def _refusal(self, other: StoredRow) -> str:
        """Say why a row of other data may not be replaced, or return "" if it may."""
        file = changes.file_of(other.payload)
        if self._options.force or not os.path.exists(file):  # noqa: PTH110
            return ""
        return (
            f"its id is that of {file}, which was indexed from other data; give it another, "
            'name the items by their paths with --ids "", or replace that one with --force'
        )

    def _store(self, entries: Iterable[Entry]) -> Iterator[list[Entry]]:
        """Send the entries, and yield each batch once it is counted."""
        with closing(self._send(entries)) as outcomes:
            for batch, indexed in outcomes:
                self._summary.count(batch, indexed)
                yield batch
