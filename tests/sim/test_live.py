"""The simulator against real messages and real services, and the relay between them."""

import asyncio
import os
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import trustme
from pytest import approx

from ndcmh import NDCMH, HammingIndex
from ndcmh.client.transport import Transport
from ndcmh.errors import InvalidInputError
from ndcmh.protocol.security import Credentials, Guard, split_address
from ndcmh.runtime.serving import Listener
from ndcmh.v1.cloud_pb2 import SearchReply
from ndcmh_fog import service
from ndcmh_fog.node import FogSettings
from ndcmh_sim.engine.costs import cost_table
from ndcmh_sim.experiment import Experiment
from ndcmh_sim.replay.comparison import replay, replayable
from ndcmh_sim.replay.relay import Pipe, relaying
from ndcmh_sim.report.files import write_results
from ndcmh_sim.scenario.schema import SendFormat
from ndcmh_sim.scenario.study import load_scenario, load_study
from ndcmh_sim.simulation import run_study
from ndcmh_sim.wire.messages import Messages
from ndcmh_sim.workload.corpus import Corpus, load_corpus
from services import cloud_server, run

CITY = Path(__file__).parents[2] / "examples/city-cameras.toml"
PHONES = {
    "duration": "2 s",
    "data": {"path": "generated"},
    "links": {"wan": {"delay": "5 ms"}},
    "groups": {"phones": {"devices": 3, "link": "wifi", "traffic": {"rate": "10 /s"}}},
}


@pytest.fixture(scope="module")
def corpus(drawn, drawn_model):
    return Corpus(drawn_model.model_, drawn.query)


@dataclass
class InProcess:
    """A deployment without Ray."""

    cloud: str
    credentials: Credentials
    listener: Listener

    @asynccontextmanager
    async def fog(self, cloud, nodes, strategy):
        settings = FogSettings(cloud, self.credentials, (), strategy.cache, strategy.batching)
        async with AsyncExitStack() as stack:
            servers = [service.serving(settings, self.listener) for _ in range(nodes)]
            yield [(await stack.enter_async_context(server)).address for server in servers]


def replayed(scenario, corpus, folder):
    listener, credentials = Listener(), Credentials()
    if scenario.tls:
        leaf = (authority := trustme.CA()).issue_cert("127.0.0.1")
        chain, key = leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()
        listener = Listener(guard=Guard(certificate=chain, key=key))
        credentials = Credentials(ca=authority.cert_pem.bytes())
    with cloud_server(folder, listener) as cloud:
        return run(replay(scenario, corpus, InProcess(cloud.address, credentials, listener)))


@pytest.mark.parametrize(("tls", "others"), [(False, {}), (True, {"raw": {}})], ids=["bare", "tls"])
def test_simulated_stream_bytes_are_within_5_percent_of_live_ones(tls, others, corpus, tmp_path):
    strategies = others | {"fog": {"hash_at": "fog", "replies": "payloads"}}
    scenario = load_scenario(PHONES, {"tls": tls, "strategies": strategies})
    comparison = replayed(scenario, corpus, tmp_path)
    for row in comparison.strategies:
        assert row["measured_answered"] == row["requests"] > 40
    for up, down in zip(comparison.hops[::2], comparison.hops[1::2], strict=True):
        measured, simulated = (
            up[key] + down[key] for key in ("measured_stream_bytes", "simulated_stream_bytes")
        )
        assert simulated == approx(measured, rel=0.05)


@pytest.mark.filterwarnings("ignore:4 requests are too few")
@pytest.mark.parametrize(
    "strategy",
    [
        {"hash_at": "fog", "send": "recompressed", "replies": "payloads"},
        {"hash_at": "fog", "send": "features", "replies": "payloads", "plain": True},
        {"hash_at": "device"},
    ],
)
def test_every_message_has_exactly_the_size_of_the_real_one(
    strategy, corpus, tmp_path, monkeypatch
):
    seen, call = [], Transport.call

    async def recorded(self, name, request, *more):
        reply = await call(self, name, request, *more)
        if name in ("Index", "Upsert") or (name == "SearchStream" and request.options.k == 10):
            seen.append((request.ByteSize(), reply.ByteSize()))
        return reply

    monkeypatch.setattr(Transport, "call", recorded)
    # The uploads come last, so that they change no hits.
    rows = ["0,search,image", "0.1,search,text", "0.4,upload,image", "0.5,upload,text"]
    (tmp_path / "trace.csv").write_text("\n".join(["time_s,operation,modality", *rows]))
    changes = {"groups.phones.traffic": {"kind": "trace", "file": tmp_path / "trace.csv"}}
    scenario = load_scenario(PHONES, changes | {"duration": "0.6 s", "strategies": {"s": strategy}})
    replayed(scenario, corpus, tmp_path / "cloud")
    arrivals = Experiment(scenario, corpus).arrivals()
    costs = cost_table(scenario, scenario.strategies["s"], corpus)
    sizes = costs["message_bytes"][2 * arrivals.items + arrivals.is_upload].tolist()
    assert sorted(seen[-8:]) == sorted(pair for a, b, c, d in sizes for pair in ((a, d), (b, c)))


@pytest.mark.parametrize("around", [2, 2**7, 2**14, 2**21])
def test_sizes_are_protobuf_s_own_where_a_length_takes_another_byte(around):
    sizes = np.arange(max(0, around - 24), around + 2)
    messages = Messages("a", "b", 8, 1, plain=False, with_payloads=True, sends_codes=False)
    hit = {"counts": bytes(4), "ids": bytes(8), "distances": bytes(2)}
    replies = [SearchReply(hits=hit | {"payloads": [{"data": bytes(n)}]}) for n in sizes.tolist()]
    assert messages.hits(sizes[:, None]).tolist() == [reply.ByteSize() for reply in replies]


def test_hits_and_quality_come_from_the_real_model(corpus, drawn, drawn_model):
    views, labels = drawn.query.views, drawn.query.labels
    index = HammingIndex(64)
    index.upsert(np.arange(len(labels)), drawn_model.encode("image", views["image"]))
    queries = drawn_model.encode_queries("text", [text.split("\n")[0] for text in views["text"]])
    profile, found = corpus.profile("text", SendFormat(), 3), index.search(queries, 3)
    relevant = [(labels[hits.ids] & own).sum() for hits, own in zip(found, labels, strict=True)]
    assert profile.precision == approx(np.mean(relevant) / 3, abs=0.02)  # ties aside
    assert set(profile.hit_bytes.ravel()) <= {path.stat().st_size for path in views["image"]}


def test_a_scenario_reads_data_with_the_commands_options_and_a_model_s_file(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    views = {name: rng.normal(size=(60, 5)) + 9 * labels[:, None] for name in ("a", "b")}
    np.savez(tmp_path / "odd.npz", left=views["a"], right=views["b"], kinds=labels)
    (model := NDCMH(8, random_state=0).fit(views, labels).model_).save(tmp_path / "my.model")
    data = {"path": tmp_path / "odd.npz", "view": {"a": "left", "b": "right"}, "labels": "kinds"}
    corpus = load_corpus(load_scenario(PHONES, {"data": data, "model.file": tmp_path / "my.model"}))
    assert corpus.model.code_space == model.code_space
    assert corpus.profile("a", SendFormat(), 1).map == approx(1)


def test_the_city_example_trades_quality_against_bytes(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("ndcmh_sim.report.files.CHARTED_POINTS", 0)  # other tests draw those charts
    changes = {"replications": 2, "duration": "20 min"}
    study = load_study(CITY, changes, {"strategies.recompressed.side": [16, 96]})
    outcome = run_study(study, [Experiment(point.scenario, corpus) for point in study.points])
    small, large = (outcome.strategy("recompressed", point)["map"] for point in (0, 1))
    assert small < large <= outcome.strategy("raw")["map"] == outcome.strategy("fog-codes")["map"]
    assert outcome.hop("fog-codes", "fog-cloud")["saving"] > 0.9
    assert outcome.hop("fog-codes", "edge-fog")["saving"] == approx(0, abs=0.01)
    assert "Quality against bytes" in write_results(outcome, tmp_path).read_text()


def test_a_replay_says_what_it_leaves_out():
    live, notes = replayable(load_scenario(CITY, {"strategies.raw.cache": "1 s"}), 5)
    assert (live.duration, live.link("lte").loss, live.rollouts) == (5, 0, [])
    assert "raw" not in live.strategies
    assert len(notes) == 4
    with pytest.raises(InvalidInputError, match="'datagram' framing is simulated only"):
        replayable(load_scenario(PHONES, {"groups.phones.link": "lorawan"}), 5)


def test_a_replay_runs_a_traced_link_at_its_mean_rate(tmp_path):
    (tmp_path / "up").write_text("10\n10\n40\n100\n")
    live, (note,) = replayable(load_scenario(PHONES, {"links.wan.up_trace": tmp_path / "up"}), 5)
    assert (live.link("wan").up, live.link("wan").up_trace) == (approx(60_000), None)
    assert "mean rate" in note


def test_a_pipe_delivers_in_turn_at_its_rate_after_its_delay():
    pipe = Pipe(bytes_per_s=1500, delay_s=0.25)
    assert [pipe.carry(1448, now_s) for now_s in (0, 0.5, 10)] == [1.25, 2.25, 11.25]
    assert (pipe.meter.stream_bytes, pipe.meter.wire_bytes) == (3 * 1448, 4500)


def test_the_relay_passes_and_counts_every_byte_and_the_end_of_the_stream():
    sent, up, down = os.urandom(1_000_000), Pipe(5e7, 0.002), Pipe()

    async def answer(reader, writer):
        writer.write((await reader.read())[::-2])
        writer.close()

    async def exchange():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            target = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with relaying(target, (up, down)) as address:
                reader, writer = await asyncio.open_connection(*split_address(address))
                writer.write(sent)
                writer.write_eof()
                reply = await reader.read()
                writer.close()
                return reply

    assert run(exchange()) == sent[::-2]
    assert (up.meter.stream_bytes, down.meter.stream_bytes) == (1_000_000, 500_000)
