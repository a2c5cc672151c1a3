"""Random writes and concurrent searches against a live cloud, checked against a dict.

Write number v stores codes and payloads that depend on v, so any mixture of two states shows.
"""

import threading
import time
from collections import Counter
from contextlib import ExitStack

import numpy as np

from ndcmh import Client, Payload, errors
from references import nearest
from services import eventually, free_address, process

N_BITS, N_IDS = 32, 3000
AWAY = (errors.UnavailableError, errors.DeadlineExceededError)


class History:
    """One writer and several searchers, on threads, until the block ends."""

    def __init__(self, address, seed=0, searchers=2, retry_s=0.0, pause_s=0.0):
        self.client, self.seed, self.pause_s = Client(address, retry_s=retry_s), seed, pause_s
        self.client.create_collection("history", N_BITS, modalities=["m"])
        # For each state, the write that last set each id, or 0 if it is absent.
        self.states, self.acknowledged = {0: np.zeros(N_IDS, np.int64)}, 0
        self.counts, self.faults, self.slowest_s = Counter(), [], Counter()
        self._stop = threading.Event()
        jobs = [self._write] + [self._search] * searchers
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
            except AWAY:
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

    def _search(self, rng):
        query, k = rng.integers(0, 256, (1, 4), np.uint8), rng.choice([10, N_IDS])
        earliest = self.acknowledged
        hits = self.client.search("history", "m", query, int(k), with_payloads=True)[0]
        found = list(zip(hits.ids.tolist(), hits.distances.tolist(), strict=True))
        for number in range(earliest, self.acknowledged + 2):
            state = self.states.get(number)
            if state is not None and found == self.answer(state, query, k):
                stored = [b"%d" % state[each] if each % 10 == 0 else b"" for each, _ in found]
                if [payload.data for payload in hits.payloads] == stored:
                    return
        raise AssertionError(f"no state from write {earliest} on gives these hits")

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


def crash_repeatedly(folder, kills, seed=0):
    """Kill a server at random moments, each time restarting it with another number of shards."""
    rng, address, history = np.random.default_rng(seed), free_address(), None
    with ExitStack() as stack:
        for life in range(kills + 1):
            arguments = ("--data-dir", folder, "--listen", address, "--shards", rng.integers(1, 4))
            with (folder / "log").open("a") as log:
                server = stack.enter_context(
                    process("serve", *arguments, "--log-level", "debug", stderr=log)
                )
            history = history or History(address, seed).__enter__()
            try:
                history.advance()
                time.sleep(rng.uniform(0, 0.7))
                if life == kills - 1:  # however short the run, a kill comes after a compaction
                    eventually(lambda: "compacted" in (folder / "log").read_text())
            except BaseException:
                history.__exit__()
                raise
            if life < kills:
                server.kill()
                server.wait()
        history.__exit__()
    return history.counts + Counter(compactions=(folder / "log").read_text().count("compacted"))
