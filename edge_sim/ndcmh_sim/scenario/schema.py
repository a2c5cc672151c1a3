"""The keys of a scenario. Amounts are written with units, and kept in seconds, bytes and joules."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from ndcmh.core import limits
from ndcmh.datasets.options import DataOptions
from ndcmh.protocol import pacing
from ndcmh_sim.scenario import presets
from ndcmh_sim.scenario.units import Frequency, JoulesPerByte, Rate, Seconds, Share, Size, Watts

GENERATED = "generated"


def _beside_scenario(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


File = Annotated[Path, Field(strict=False), AfterValidator(_beside_scenario)]
Count = Annotated[int, Field(ge=1, le=10_000_000)]
Weight = Annotated[float, Field(ge=0)]
Period = Annotated[Seconds, Field(gt=0)]
Fraction = Annotated[Share, Field(le=1)]
ItemSize = Annotated[Size, Field(ge=1, le=limits.PAYLOAD_BYTES.most)]


class Section(BaseModel):
    """A table of the file, which refuses keys that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Link(Section):
    """A kind of link. `up` is towards the cloud. Every `shared_by` stations share one channel."""

    preset: str | None = None
    source: str = ""
    up: Annotated[Rate, Field(gt=0)] | None = None
    down: Annotated[Rate, Field(gt=0)] | None = None
    up_trace: File | None = None
    down_trace: File | None = None
    delay: Seconds = 0.0
    jitter: Seconds = 0.0
    loss: Annotated[Share, Field(le=0.9)] = 0.0
    shared_by: Count = 1
    framing: Literal["grpc", "datagram", "none"] = "grpc"
    max_payload: Annotated[Size, Field(ge=1)] = 1472.0
    header: Size = 28.0
    duty_cycle: Annotated[Share, Field(gt=0, le=1)] = 1.0
    send_energy: JoulesPerByte | None = None
    receive_energy: JoulesPerByte | None = None
    tail: Seconds = 0.0
    tail_power: Watts = 0.0
    price_per_gb: Weight = 0.0

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "preset" not in given:
            return given
        if str(given["preset"]) not in presets.LINKS:
            raise ValueError(f"no preset {given['preset']!r}; there are {', '.join(presets.LINKS)}")
        return presets.LINKS[given["preset"]] | given

    @model_validator(mode="after")
    def _has_rates(self) -> Self:
        if not ((self.up or self.up_trace) and (self.down or self.down_trace)):
            raise ValueError(
                'give a preset, or rates such as up = "6 Mbit/s" and down = "9 Mbit/s"'
            )
        if self.duty_cycle < 1 and (self.up_trace or self.down_trace):
            raise ValueError("a duty cycle needs fixed rates, not traces")
        return self


class Poisson(Section):
    """Independent requests, at `rate` from each device."""

    kind: Literal["poisson"]
    rate: Frequency


class Bursty(Section):
    """The same mean rate, in bursts of `burst` requests on average, `gap` apart."""

    kind: Literal["bursty"]
    rate: Frequency
    burst: Annotated[float, Field(ge=1, le=1e6)] = 10.0
    gap: Seconds = 0.1


class Daily(Section):
    """A rate that swings about its mean once a `period`, and is highest at `peak`."""

    kind: Literal["daily"]
    rate: Frequency
    swing: Fraction = 0.8
    peak: Seconds = 43_200.0
    period: Period = 86_400.0


class Trace(Section):
    """The requests in a CSV or JSON Lines file, `speed` times as fast as they were recorded."""

    kind: Literal["trace"]
    file: File
    speed: Annotated[float, Field(gt=0)] = 1.0
    time_column: str | None = None
    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "d"] | None = None
    day_first: bool | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None


def _poisson_by_default(given: Any) -> Any:
    return {"kind": "poisson"} | given if isinstance(given, dict) else given


class Group(Section):
    """Devices that are alike. They are dealt out to the fog nodes in turn."""

    devices: Count = 1
    link: str
    traffic: Annotated[
        Poisson | Bursty | Daily | Trace,
        Field(discriminator="kind"),
        BeforeValidator(_poisson_by_default),
    ]
    mix: dict[str, Weight] = {}
    uploads: Fraction = 0.0
    popularity: Weight = 0.0
    slowdown: Weight = 5.0
    power: Watts = 2.0


class Machine(Section):
    """What fog nodes and the cloud have in common."""

    workers: Annotated[int, Field(ge=1, le=4096)] = 2
    slowdown: Weight = 1.0
    per_message: Seconds = 0.001
    longest_wait: Seconds = pacing.LONGEST_WAIT_S


class Fog(Machine):
    """The fog nodes. Each waits on up to `calls` batches, or `unbatched_calls` searches."""

    nodes: Annotated[int, Field(ge=1, le=100_000)] = 1
    link: str = "wan"
    calls: Count = pacing.FOG_BATCHES_IN_FLIGHT
    unbatched_calls: Count = pacing.FOG_UNBATCHED_IN_FLIGHT
    batch: Count = pacing.FOG_BATCH_ITEMS


class Cloud(Machine):
    """The cloud. `search` and `upsert` are the work for each item."""

    search: Seconds = 0.0001
    upsert: Seconds = 0.002


class Data(Section, DataOptions):  # type: ignore[misc]
    """The data set. Up to `items` of its held-out items are both the queries and the database.

    The other keys are inherited. Those below gain a check, or start from the scenario's folder.
    """

    path: Annotated[Literal["generated"] | File, Field(union_mode="left_to_right")]
    items: Annotated[int, Field(ge=1, le=100_000)] = 1000
    root: File | None = None
    split_file: File | None = None
    split_seed: Annotated[int, Field(ge=0)] = 0


class Model(Section):
    """A model file, or else the widths of the model to train, or to assume."""

    file: File | None = None
    bits: Annotated[int, Field(ge=1, le=2048)] | None = None  # by default, to suit the labels
    detail_bits: Annotated[int, Field(ge=0, le=2048)] = 32

    @model_validator(mode="after")
    def _widths_have_one_source(self) -> Self:
        if self.file and self.model_fields_set - {"file"}:
            raise ValueError("a file has its own bits and detail_bits; remove them, or the file")
        return self


class Modality(Section):
    """The work of encoding an item and, if there is no data set, its sizes."""

    extract: Seconds | None = None
    hash: Seconds = 0.0005
    recompress: Seconds = 0.0006
    size: ItemSize | None = None
    distribution: Literal["fixed", "exponential", "lognormal"] = "fixed"
    sigma: Annotated[float, Field(ge=0, le=3)] = 0.5
    items: Annotated[int, Field(ge=1, le=100_000)] = 1000
    recompressed: Fraction = 1.0
    features: ItemSize = 2000.0
    model_size: Size = 5e6


class SendFormat(NamedTuple):
    """What decides the bytes that a device sends for an item, and the hits that it gets."""

    send: str = "raw"
    plain: bool = False
    side: int = 0
    jpeg_quality: int = 0


class Strategy(Section):
    """What devices send, and where it becomes a code."""

    send: Literal["raw", "recompressed", "features", "codes"] = "raw"
    hash_at: Literal["cloud", "fog", "device"] = "cloud"
    batching: bool = False
    cache: Seconds = 0.0
    replies: Literal["ids", "payloads"] = "ids"
    plain: bool = False
    side: Annotated[int, Field(ge=8, le=16_384)] = 128
    jpeg_quality: Annotated[int, Field(ge=1, le=100)] = 50

    @model_validator(mode="before")
    @classmethod
    def _codes_come_from_devices(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("send") != "codes" and given.get("hash_at") != "device":
            return given
        completed = {"send": "codes", "hash_at": "device"} | given
        if (completed["send"], completed["hash_at"]) != ("codes", "device"):
            raise ValueError('send = "codes" and hash_at = "device" only go together')
        return completed

    @property
    def send_format(self) -> SendFormat:
        """The settings that decide what is sent. Strategies that share them share their items."""
        if self.send == "recompressed":
            return SendFormat(self.send, self.plain, self.side, self.jpeg_quality)
        return SendFormat(self.send, self.plain)

    @property
    def sends_item(self) -> bool:
        """Whether devices send the item itself, and not its features or its code."""
        return self.send in ("raw", "recompressed")

    @property
    def bypasses_fog(self) -> bool:
        """Whether the fog's site only routes packets between the devices and the cloud."""
        return self.hash_at == "cloud" and not self.batching and not self.cache


STRATEGIES: dict[str, dict[str, object]] = {
    "raw": {},
    "recompressed": {"send": "recompressed"},
    "features": {"send": "features"},
    "fog-codes": {"hash_at": "fog", "batching": True},
    "device-codes": {"hash_at": "device", "batching": True},
}


class Outage(Section):
    """A time during which every channel of a link, or one fog node (from 0), is down."""

    at: Seconds
    lasts: Period
    link: str | None = None
    fog_node: Annotated[int, Field(ge=0)] | None = None


class Rollout(Section):
    """A new model goes to every station that hashes, spread evenly `over` a time."""

    at: Seconds
    over: Seconds = 0.0


class Scenario(Section):
    """A network, its traffic and the strategies to compare. The first is the baseline."""

    name: str = "Scenario"
    duration: Period
    seed: Annotated[int, Field(ge=0)] = 0
    k: Annotated[int, Field(ge=1, le=limits.K.most)] = 10
    tls: bool = False
    timeout: Period = 60.0
    keepalive: Period = pacing.KEEPALIVE_S
    data: Data | None = None
    model: Model = Model()
    modalities: dict[str, Modality] = {}
    links: dict[str, Link] = {}
    groups: Annotated[dict[str, Group], Field(min_length=1)]
    fog: Fog = Fog()
    cloud: Cloud = Cloud()
    strategies: Annotated[dict[str, Strategy], Field(min_length=1)]
    outages: list[Outage] = []
    rollouts: list[Rollout] = []

    @model_validator(mode="before")
    @classmethod
    def _names_stand_for_presets(cls, given: Any) -> Any:
        """Start a link or strategy that has the name of a built-in one from that one."""
        links: dict[str, Any] = {name: {"preset": name} for name in presets.LINKS}
        for section, known in (("links", links), ("strategies", STRATEGIES)):
            if isinstance(given, dict) and isinstance(given.get(section), dict):
                tables = {
                    name: {**known.get(name, {}), **keys} if isinstance(keys, dict) else keys
                    for name, keys in given[section].items()
                }
                given = given | {section: tables}
        return given

    @model_validator(mode="after")
    def _references_hold(self) -> Self:
        for name in self.link_names:
            if name not in self.links and name not in presets.LINKS:
                known = ", ".join(self.links | presets.LINKS)
                raise ValueError(f"no link is named {name!r}; there are {known}")
        for outage in self.outages:
            if (outage.link is None) == (outage.fog_node is None):
                raise ValueError("outages: each names either a link or a fog_node")
            if outage.link is not None and outage.link not in self.link_names:
                raise ValueError(f"outages: nothing uses the link {outage.link!r}")
            if (outage.fog_node or 0) >= self.fog.nodes:
                raise ValueError(f"outages: fog_node counts from 0 to {self.fog.nodes - 1}")
        return self

    @model_validator(mode="after")
    def _sizes_have_one_source(self) -> Self:
        if not self.data and not self.modalities:
            raise ValueError("give [data] with a path, or a [modalities.NAME] with a size")
        if not self.data and self.model.file:
            raise ValueError("model.file needs [data] to encode")
        for name, modality in self.modalities.items():
            sizes = sorted(modality.model_fields_set - {"extract", "hash", "recompress"})
            if self.data and sizes:
                raise ValueError(f"modalities.{name}.{sizes[0]} comes from [data]; remove one")
            if not self.data and modality.size is None:
                raise ValueError(f'modalities.{name} needs a size, such as "20 kB", or else [data]')
        sends = {strategy.send for strategy in self.strategies.values()}
        shrinks = any(modality.recompressed < 1 for modality in self.modalities.values())
        if "recompressed" in sends and not (self.data or shrinks):
            raise ValueError(
                'to send "recompressed", say what share of the size is left, as with '
                f'modalities.{next(iter(self.modalities))}.recompressed = "15%"'
            )
        return self

    @property
    def link_names(self) -> list[str]:
        """The link of the fog nodes, then that of each group."""
        return [self.fog.link, *(group.link for group in self.groups.values())]

    def link(self, name: str) -> Link:
        """Return the link that the scenario defines, or else the preset."""
        return self.links.get(name) or _preset(name)


@cache
def _preset(name: str) -> Link:
    return Link.model_validate({"preset": name})
