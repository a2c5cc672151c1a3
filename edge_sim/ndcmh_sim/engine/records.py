"""The records that the compiled engine works on."""

from typing import Any, NamedTuple

import numpy as np

# A request's four legs. An even port or channel is an uplink, and the next is its downlink.
EDGE_UP, FOG_UP, FOG_DOWN, EDGE_DOWN = range(4)
FRAMINGS = ("grpc", "datagram", "none")
GRPC = FRAMINGS.index("grpc")
FATES = ("answered", "cached", "link_queue", "loss", "overload", "outage")
ANSWERED, CACHED, LINK_QUEUE, LOSS, OVERLOAD, OUTAGE = range(6)
NONE = -1


def _record(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


# A request. `next` chains those that wait at a fog node, or that travel as one batch.
JOB = _record(
    time_s="f8",
    station="i4",
    cost="i4",
    node="i4",
    next="i4",
    elapsed_s="f4",
    asked_after_s="f4",  # when the batch that it leads left the fog
    transmission_s="f4",
    compute_s="f4",
    fate="u1",
    is_cleared="?",  # by the duty cycle, for the leg that it is on
)

# What a search or an upload of one item takes under one strategy. The sizes are by leg.
COST = _record(
    payload_bytes=("f8", 4),
    message_bytes=("f8", 4),
    extra_bytes=("f8", 4),  # what it adds to a message that it joins
    stored_bytes="f8",
    device_s="f8",
    fog_s="f8",
    cloud_s="f8",
    modality="i4",
    cache_key="i4",
    is_upload="?",
)

# One direction of the link of a group, or of the fog nodes: its settings, then its totals.
PORT = _record(
    bytes_per_s="f8",  # of a trace, the mean
    delay_s="f8",
    jitter_s="f8",
    log_delivery="f8",  # of the chance that a packet is not lost
    duty_cycle="f8",
    packet_holds="f8",
    header_bytes="f8",
    tail_s="f8",
    framing="i4",
    trace_start="i4",
    trace_stop="i4",
    link="i4",
    messages="f8",
    payload_bytes="f8",
    stream_bytes="f8",
    wire_bytes="f8",
    rollout_bytes="f8",  # the part of the wire bytes that models took
    model_bytes="f8",  # the wire bytes that one model takes
    drops="f8",
)

# One direction of a medium that stations share.
CHANNEL = _record(free_s="f8", silent_until_s="f8", busy_s="f8", phase_s="f8", trace_bytes="i8")

# A fog node, the cloud or a device, with its connection towards the cloud.
STATION = _record(
    slowdown="f8",
    longest_wait_s="f8",
    busy_s="f8",
    silent_until_s="f8",
    awake_until_s="f8",
    awake_s="f8",
    heard_s="f8",
    probe_s="f8",
    next_probe_s="f8",
    probe_gap_s="f8",
    cache_from_s="f8",
    port="i4",
    channel="i4",
    node="i4",
    first_worker="i4",
    n_workers="i4",
    calls="i4",
    last_job="i4",
    is_owed_update="?",
)

PLAN = _record(
    duration_s="f8",
    timeout_s="f8",
    keepalive_s="f8",
    cache_s="f8",
    model_bytes="f8",
    tls_bytes="f8",
    cloud_message_s="f8",
    seed="i8",
    cloud="i4",  # its station. The fog nodes come before it, and the devices after
    calls="i4",
    batch="i4",
    n_events="i4",
    past_outages="i4",  # how many of the first are over
    bypasses_fog="?",
)

OUTAGES = _record(start_s="f8", stop_s="f8", link="i4", node="i4")
PUSH = _record(time_s="f8", station="i4")
EVENT = _record(time_s="f8", subject="i4", step="i4")
LINE = _record(first="i4", last="i4")


class World(NamedTuple):
    """Everything in one run. `plan` has one row."""

    plan: Any
    jobs: Any
    costs: Any
    ports: Any
    channels: Any
    stations: Any
    workers: Any  # when each is next free: a heap for each station
    lines: Any  # (fog nodes, modalities): the searches that wait for a call to the cloud
    cache: Any  # (fog nodes, keys): when the search was sent whose reply is held
    askers: Any  # by key: the job that led the last batch to ask for it
    outages: Any  # in order of their start
    pushes: Any  # each model that a station is sent
    opportunities: Any  # the capacity traces, end to end
    events: Any  # a heap
    charges: Any  # (jobs, hops, directions): the wire bytes that each caused; empty unless wanted


EMPTY = World(
    plan=np.zeros(0, PLAN),
    jobs=np.zeros(0, JOB),
    costs=np.zeros(0, COST),
    ports=np.zeros(0, PORT),
    channels=np.zeros(0, CHANNEL),
    stations=np.zeros(0, STATION),
    workers=np.zeros(0),
    lines=np.zeros((0, 0), LINE),
    cache=np.zeros((0, 0)),
    askers=np.zeros(0, np.int32),
    outages=np.zeros(0, OUTAGES),
    pushes=np.zeros(0, PUSH),
    opportunities=np.zeros(0),
    events=np.zeros(0, EVENT),
    charges=np.zeros((0, 2, 2), np.float32),
)
