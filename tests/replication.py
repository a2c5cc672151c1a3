"""Replicas under writes, kills, cut links and rollouts, checked against a list of the writes.

Every reply says which sequence number it comes from. Afterwards the writes are replayed into a
dict, and each reply, a replica's or the cloud's, must be what sorting that dict gives.
"""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from forking import clouds
from history import AWAY
from ndcmh import Client, Credentials, EdgeClient, Filter, Range, errors, key_ids
from ndcmh.runtime.serving import Listener
from ndcmh_cli.workflows import indexing, rollout
from ndcmh_sim.replay.relay import Pipe, relaying
from references import nearest
from services import entered, eventually, fog_server, free_address
from texts import sentence, text_model

NAME, N_KEYS, N_MODELS = "texts", 150, 3
# The cloud's backlog holds some 40 writes, so that a long cut costs a snapshot.
SETTINGS = {"ndcmh_server.backlog.MOST_BYTES": 100_000, "ndcmh_server.reading.PAGE_BYTES": 500}


@dataclass
class _BreakablePipe(Pipe):
    is_cut: bool = False

    def carry(self, n_bytes, now_s):
        if self.is_cut:
            raise ConnectionResetError
        return super().carry(n_bytes, now_s)


class Link(ExitStack):
    """An `address` that leads to `target`. While it is cut, connections break when next used."""

    def __init__(self, target):
        super().__init__()
        self._pipes = _BreakablePipe(), _BreakablePipe()
        self.address = self.enter_context(entered(relaying(target, self._pipes)))

    def cut(self, is_cut=True):
        for pipe in self._pipes:
            pipe.is_cut = is_cut

    def mend(self):
        self.cut(False)


class LocalNode(ExitStack):
    """A replicating fog node in this process, which comes back at the same address."""

    def __init__(self, cloud_address, **settings):
        super().__init__()
        self.address = free_address()
        self._server = partial(fog_server, cloud_address, Listener(self.address))
        self._settings = {"replicate": [NAME]} | settings
        self.restart()

    def restart(self, **changes):
        self.close()
        self.enter_context(self._server(**self._settings | changes))


class Item(NamedTuple):
    text: str
    tag: str
    rank: float


class Search(NamedTuple):
    text: str
    tag: str | None
    least_rank: float | None
    offset: int


@cache
def texts():
    """Sentences that each model gives the same code in any batch."""
    rng = np.random.default_rng(0)
    drawn = [sentence(rng) for _ in range(60)]
    margins = np.hstack([text_model(seed).margins("text", drawn) for seed in range(N_MODELS)])
    return [text for text, own in zip(drawn, margins, strict=True) if abs(own).min() > 1e-4]


@cache
def encoded(seed, text):
    return text_model(seed).encode_queries("text", [text]), text_model(seed).encode("text", [text])


def expected(seed, items, search):
    """Return the (key, distance, tags, fields) of each hit."""
    keys = [
        key
        for key, item in items.items()
        if search.tag in (None, item.tag) and item.rank >= (search.least_rank or 0)
    ]
    if not keys:
        return []
    query, ids = encoded(seed, search.text)[0], key_ids(keys)
    codes = np.vstack([encoded(seed, items[key].text)[1] for key in keys])
    found = nearest(ids, codes, query.codes, 10 + search.offset, weights=query.weights[0])
    key_of = dict(zip(ids.tolist(), keys, strict=True))
    hits = [(key_of[number], distance) for number, distance in found[search.offset :]]
    return [(key, far, [items[key].tag], {"rank": items[key].rank}) for key, far in hits]


class Run:
    """The callers of one run, and all that they were told."""

    def __init__(self, cloud_address, addresses, seed):
        self.cloud, self.addresses = Client(cloud_address, retry_s=60), addresses
        self.seed, self.model, self.counts = seed, 0, Counter()
        self.stop = threading.Event()
        self.writes = {}  # by sequence number: a change to the dict, or the next model's seed
        self.replies = []  # (sequence number, Search, hits)

    def search(self, edge, rng, **options):
        """Make a random search, and return the state that answered it."""
        search = Search(
            str(rng.choice(texts())),
            rng.choice([None, "a", "b"]),
            rng.choice([None, rng.random()]),
            int(rng.choice([0, 7])),
        )
        ranges = {} if search.least_rank is None else {"rank": Range(gte=search.least_rank)}
        where = Filter(all_of=[search.tag] if search.tag else [], ranges=ranges)
        options |= {"where": where, "offset": search.offset, "with_tags": True}
        answers = edge.search(search.text, collection=NAME, target="text", **options)
        hits = [(hit.key, hit.distance, hit.tags, hit.fields) for hit in answers[0]]
        self.replies.append((answers.state.sequence, search, hits))
        self.counts["from a replica" if answers.state.is_replica else "from the cloud"] += 1
        return answers.state

    def keep_searching(self, number):
        rng = np.random.default_rng([self.seed, 1, number])
        with EdgeClient(self.addresses[number], retry_s=0) as edge:
            while not self.stop.wait(0.01):
                with suppress(*AWAY):
                    self.search(edge, rng, max_age_s=0 if rng.random() < 0.2 else None)

    def keep_writing(self):
        """Write through one node, and then search through another."""
        rng = np.random.default_rng([self.seed, 2])
        with ExitStack() as stack:
            edges = [stack.enter_context(EdgeClient(each, retry_s=0)) for each in self.addresses]
            while not self.stop.wait(0.01):
                send, change = self._random_write(rng)
                request_id, receipt = f"write {self.counts['write']}", None
                while receipt is None:  # its outcome must be known
                    try:
                        receipt = send(rng.choice(edges), request_id=request_id)
                    except (*AWAY, errors.FailedPreconditionError):
                        time.sleep(0.01)
                self.writes[receipt.sequence] = change
                self.counts["write"] += 1
                reader = rng.choice(edges)
                reader.last_write = receipt
                with suppress(*AWAY):
                    assert self.search(reader, rng).sequence >= receipt.sequence

    def _random_write(self, rng):
        """Return what sends a write, and what it does to a dict."""
        keys = [f"key {n}" for n in rng.choice(N_KEYS, rng.integers(1, 15), replace=False)]
        kind = rng.choice(["index", "edit", "delete", "by filter"], p=[0.6, 0.2, 0.15, 0.05])
        tag, rank = str(rng.choice(["a", "b"])), rng.random()
        if kind == "index":
            new = {key: Item(str(rng.choice(texts())), tag, rng.random()) for key in keys}
            raw, tags, ranks = map(list, zip(*new.values(), strict=True))
            options = {"collection": NAME, "tags": tags, "fields": {"rank": ranks}}

            def index(edge, request_id):
                sent = edge.index(keys, raw, store_items=True, request_id=request_id, **options)
                assert not sent.errors
                return sent.receipt

            return index, lambda items: items | new
        if kind == "edit":
            options = {"collection": NAME, "modality": None, "ids": keys}
            return (
                partial(EdgeClient.edit, tags=[tag], fields={"rank": rank}, **options),
                lambda items: (
                    items | {k: Item(items[k].text, tag, rank) for k in {*keys} & {*items}}
                ),
            )
        delete = partial(EdgeClient.delete, collection=NAME, modality=None)
        if kind == "delete":
            return partial(delete, ids=keys), lambda items: {
                k: items[k] for k in {*items} - {*keys}
            }
        return (
            partial(delete, where={"rank": Range(lt=rank / 4)}),
            lambda items: {key: item for key, item in items.items() if item.rank >= rank / 4},
        )

    def roll_out(self):
        """Roll out the next model, under whatever else is going on. It may be undone."""
        seed, finish = (self.model + 1) % N_MODELS, partial(Client.finish_rollout, self.cloud)

        def finish_and_note(*arguments):
            self.writes[finish(*arguments).sequence] = self.model = seed
            self.counts["rollout"] += 1

        self.cloud.finish_rollout = finish_and_note
        index = partial(indexing.index_entries, self.addresses, Credentials())
        with suppress(*AWAY):
            rollout.roll_out(self.cloud, NAME, text_model(seed), index)

    def wait_for(self, kind, n_more, tasks):
        goal = self.counts[kind] + n_more
        eventually(lambda: self.counts[kind] >= goal or any(task.done() for task in tasks), 120)

    def check(self):
        writes, seed, items = sorted(self.writes.items(), reverse=True), 0, {}
        for sequence, search, hits in sorted(self.replies, key=lambda reply: reply[0]):
            while writes and writes[-1][0] <= sequence:
                _, write = writes.pop()
                seed, items = (seed, write(items)) if callable(write) else (write, items)
            assert hits == expected(seed, items, search), (sequence, search)


def check_replicas(folder, rounds, start_node, seed=0):
    """Inject every kind of fault once a round, in a seeded order, and return what was counted.

    `start_node` takes the cloud's address, and returns something like a LocalNode.
    """
    rng = np.random.default_rng(seed)
    with ExitStack() as stack:
        servers = stack.enter_context(clouds(folder, settings=SETTINGS))
        servers.start()
        with Client(servers.address) as cloud:
            cloud.publish_model(text_model(0), NAME)
        links = [stack.enter_context(Link(servers.address)) for _ in range(2)]
        nodes = [stack.enter_context(start_node(link.address)) for link in links]
        run = Run(servers.address, [node.address for node in nodes], seed)
        stack.enter_context(run.cloud)
        pool = stack.enter_context(ThreadPoolExecutor(4))
        stack.callback(run.stop.set)
        tasks = [
            pool.submit(run.keep_writing),
            *map(partial(pool.submit, run.keep_searching), (0, 1)),
        ]
        for link in links:
            stack.callback(link.mend)

        def kill_the_cloud():
            servers.stop()
            servers.start("--shards", rng.integers(1, 4))

        def restart_a_node():
            nodes[rng.integers(2)].restart()

        def cut_a_link():
            (link := links[rng.integers(2)]).cut()
            run.wait_for("write", rng.choice([3, 50]), tasks)
            link.mend()

        def restart_a_node_that_is_cut_off():
            links[number := rng.integers(2)].cut()
            nodes[number].restart()
            run.wait_for("write", 5, tasks)
            links[number].mend()

        faults = [kill_the_cloud, restart_a_node, cut_a_link, restart_a_node_that_is_cut_off]
        for _ in range(rounds):
            run.wait_for("write", 10, tasks)
            before = rng.integers(len(faults))
            for position, fault in enumerate(rng.permutation(faults)):
                if position == before:
                    rolling = pool.submit(run.roll_out)
                    time.sleep(rng.uniform(0, 0.3))
                fault()
                run.counts[fault.__name__.replace("_", " ")] += 1
                run.wait_for("write", 5, tasks)
            rolling.result()
        while not run.counts["rollout"]:
            run.roll_out()
        run.wait_for("from a replica", 30, tasks)
        run.stop.set()
        for task in tasks:
            task.result()
        for address in run.addresses:  # each ends as a replica of the last write
            with EdgeClient(address) as edge:
                eventually(partial(_has_caught_up, run, edge, rng))
    run.check()
    return run.counts


def _has_caught_up(run, edge, rng):
    state = run.search(edge, rng)
    return state.is_replica and state.sequence >= max(run.writes)
