"""Random writes and concurrent searches against a live cloud, checked against a dict.

Write number v stores codes, fields and payloads that depend on v, and an edit replaces the last two
with its own, so any mixture of two states shows.
No read may show an older state than an earlier read or an acknowledged write did.
"""

import threading
import time
from collections import Counter

import numpy as np

from ndcmh import Client, Payload, Range, errors
from references import nearest

N_BITS, N_IDS = 32, 3000
EDITED = 2**32  # a state adds this many times the number of an id's last edit
AWAY = (errors.UnavailableError, errors.DeadlineExceededError)


def stamps_of(state):
    """Return the number of the last write, be it an upsert or an edit, to each id."""
    return np.maximum(state % EDITED, state // EDITED)


class History:
    """One writer and several searchers, on threads, until the block ends."""

    def __init__(self, address, seed=0, searchers=2, retry_s=0.0, pause_s=0.0, all_reads=False):
        self.client, self.seed, self.pause_s = Client(address, retry_s=retry_s), seed, pause_s
        self.client.create_collection("history", N_BITS, modalities=["m"])
        # For each state, each id's last upsert and any edit since, or 0 if it is absent.
        self.states, self.acknowledged = {0: np.zeros(N_IDS, np.int64)}, 0
        self._seen = [0]  # states that some read has shown to be reached
        self.counts, self.faults, self.slowest_s = Counter(), [], Counter()
        self.by_filter = Counter()  # those of the writes that chose their items so
        self._stop = threading.Event()
        jobs = [self._write] + [self._search] * searchers
        if all_reads:
            jobs += [self._get_and_count, self._export]
        self._threads = [threading.Thread(target=self._repeat, args=job) for job in enumerate(jobs)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *failure):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self.client.close()
        if self.faults:
            raise self.faults[0]

    def _repeat(self, number, job):
        rng, kind = np.random.default_rng([self.seed, number]), job.__name__.strip("_")
        while not self._stop.wait(self.pause_s):
            start = time.monotonic()
            try:
                job(rng)
                self.counts[kind] += 1
                self.slowest_s[kind] = max(self.slowest_s[kind], time.monotonic() - start)
            except (*AWAY, errors.ResourceExhaustedError) as error:
                if not isinstance(error, AWAY) and "disk is full" not in str(error):
                    self.faults.append(error)
                self.counts[f"failed {kind}"] += 1
                time.sleep(0.02)
            except BaseException as fault:
                self.faults.append(fault)
                return

    @staticmethod
    def codes(ids, writes):
        mixed = (ids * 2654435761 + writes % EDITED * 40503) % 2**32
        return mixed.astype(">u4").view(np.uint8).reshape(-1, 4)

    def _write(self, _):
        """Make the next write, or retry the last, whose fate is unknown."""
        number = self.acknowledged + 1
        rng = np.random.default_rng([self.seed, 99, number])
        kind = rng.choice(["upsert", "edit", "delete"], p=[0.6, 0.2, 0.2])
        before = self.states[number - 1]
        ids = rng.choice(N_IDS, rng.choice([1, 30, 1500]), replace=False)
        options = {"ids": ids}
        if kind != "upsert" and rng.random() < 0.5:
            least, most = number - 6, number - 3
            options = {"where": {"stamp": Range(gte=least, lt=most)}}
            ids = np.flatnonzero((least <= stamps_of(before)) & (stamps_of(before) < most))
        options["request_id"] = f"write {number}"
        present, state = ids[before[ids] > 0], before.copy()
        payload, fields = Payload(b"%d" % number), {"stamp": number}
        if kind == "upsert":
            state[ids] = number
            payloads = [payload if each % 10 == 0 else None for each in ids]
            options |= {"codes": self.codes(ids, number), "payloads": payloads, "fields": fields}
        elif kind == "edit":
            state[present] = before[present] % EDITED + number * EDITED
            options |= {"payload": payload, "fields": fields}
        else:
            state[ids] = 0
        self.states[number] = state
        receipt = getattr(self.client, kind)("history", "m", **options)
        assert receipt.changed == (len(ids) - len(present) if kind == "upsert" else len(present))
        if "where" in options:
            self.by_filter[f"{kind} by filter"] += 1
        self.acknowledged = number
        self.states.pop(number - 5000, None)

    def _check(self, read, is_shown_by):
        """Make a read, and find the first state that it may have seen."""
        earliest = max(self.acknowledged, *self._seen[-20:])
        value = read()
        for number in range(earliest, self.acknowledged + 2):
            if (state := self.states.get(number)) is not None and is_shown_by(state, value):
                if number > self.acknowledged:
                    self._seen.append(number)
                return
        raise AssertionError(f"no state from write {earliest} on gives {value}")

    def _search(self, rng):
        query, k = rng.integers(0, 256, (1, 4), np.uint8), int(rng.choice([10, N_IDS]))
        self._check(
            lambda: self.client.search("history", "m", query, k, with_payloads=True)[0],
            lambda state, hits: self.shows(state, hits, query, k),
        )

    def _get_and_count(self, _):
        self._check(
            lambda: [self.client.get("history", "m", range(N_IDS), with_payloads=True)], self._are
        )
        self._check(
            lambda: self.client.count("history", "m"),
            lambda state, count: count == np.count_nonzero(state),
        )

    def _export(self, _):
        self._check(lambda: list(self.client.export("history", "m", with_payloads=True)), self._are)

    def _are(self, state, pages):
        ids = np.flatnonzero(state)
        return (
            [number for page in pages for number in page.ids.tolist()] == ids.tolist()
            and b"".join(p.codes.tobytes() for p in pages) == self.codes(ids, state[ids]).tobytes()
            and [each.data for page in pages for each in page.payloads] == self._data(state, ids)
            and [each for page in pages for each in page.fields] == self._fields(state, ids)
        )

    @staticmethod
    def _data(state, ids):
        has_data = (ids % 10 == 0) | (state[ids] >= EDITED)
        stamps = zip(stamps_of(state[ids]).tolist(), has_data, strict=True)
        return [b"%d" % stamp if has else b"" for stamp, has in stamps]

    @staticmethod
    def _fields(state, ids):
        return [{"stamp": stamp} for stamp in stamps_of(state[ids]).tolist()]

    def shows(self, state, hits, query, k):
        found = list(zip(hits.ids.tolist(), hits.distances.tolist(), strict=True))
        stored = [payload.data for payload in hits.payloads]
        return found == self.answer(state, query, k) and stored == self._data(state, hits.ids)

    def answer(self, state, query, k):
        ids = np.flatnonzero(state)
        return nearest(ids, self.codes(ids, state[ids]), query, k)

    def advance(self, steps=5, timeout_s=90):
        """Wait for `steps` more good writes and searches, and return the seconds that took."""
        start, goal = time.monotonic(), {k: self.counts[k] + steps for k in ("write", "search")}
        while any(self.counts[kind] < count for kind, count in goal.items()):
            assert not self.faults, self.faults
            assert time.monotonic() - start < timeout_s, f"no progress: {self.counts}"
            time.sleep(0.005)
        return time.monotonic() - start
