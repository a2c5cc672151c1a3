"""Random writes and concurrent searches against a live cloud, checked against a dict.

Write number v stores codes and payloads that depend on v, so any mixture of two states shows.
No read may show an older state than an earlier read or an acknowledged write did.
"""

import threading
import time
from collections import Counter

import numpy as np

from ndcmh import Client, Payload, errors
from references import nearest

N_BITS, N_IDS = 32, 3000
AWAY = (errors.UnavailableError, errors.DeadlineExceededError)


class History:
    """One writer and several searchers, on threads, until the block ends."""

    def __init__(self, address, seed=0, searchers=2, retry_s=0.0, pause_s=0.0, all_reads=False):
        self.client, self.seed, self.pause_s = Client(address, retry_s=retry_s), seed, pause_s
        self.client.create_collection("history", N_BITS, modalities=["m"])
        # For each state, the write that last set each id, or 0 if it is absent.
        self.states, self.acknowledged = {0: np.zeros(N_IDS, np.int64)}, 0
        self._seen = [0]  # states that some read has shown to be reached
        self.counts, self.faults, self.slowest_s = Counter(), [], Counter()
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
        mixed = (ids * 2654435761 + writes * 40503) % 2**32
        return mixed.astype(">u4").view(np.uint8).reshape(-1, 4)

    def _write(self, _):
        """Make the next write, or retry the last, whose fate is unknown."""
        number = self.acknowledged + 1
        rng = np.random.default_rng([self.seed, 99, number])
        ids, is_delete = (
            rng.choice(N_IDS, rng.choice([1, 30, 1500]), replace=False),
            rng.random() < 0.3,
        )
        state = self.states[number - 1].copy()
        state[ids] = 0 if is_delete else number
        self.states[number] = state
        options = {"request_id": f"write {number}"}
        if is_delete:
            receipt = self.client.delete("history", "m", ids, **options)
        else:
            payloads = [Payload(b"%d" % number) if each % 10 == 0 else None for each in ids]
            codes = self.codes(ids, number)
            receipt = self.client.upsert("history", "m", ids, codes, payloads=payloads, **options)
        assert receipt.changed == ((state > 0) != (self.states[number - 1] > 0)).sum()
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
        )

    @staticmethod
    def _data(state, ids):
        return [b"%d" % state[each] if each % 10 == 0 else b"" for each in ids.tolist()]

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
