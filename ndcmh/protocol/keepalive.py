"""gRPC's options for pings, which are the same at both ends of a connection."""

from ndcmh.protocol import pacing

LONGEST_MS = 2**31 - 1  # which gRPC takes for "never"


def keepalive_options(
    interval_s: float, timeout_s: float = pacing.PING_TIMEOUT_S
) -> tuple[tuple[str, int], ...]:
    """Return the options to ping after `interval_s` of silence, and wait `timeout_s` for any byte.

    gRPC also pings, and changes settings, to size its windows. Those frames queue behind data, and
    it ends the connection if they are answered late.
    """
    patient_ms = round(1000 * pacing.PING_TIMEOUT_S)
    return (
        ("grpc.keepalive_time_ms", round(min(1000 * interval_s, LONGEST_MS))),
        ("grpc.keepalive_timeout_ms", round(1000 * timeout_s)),
        ("grpc.http2.ping_timeout_ms", patient_ms),
        ("grpc.http2.settings_timeout", patient_ms),
        ("grpc.http2.max_pings_without_data", 0),
    )
