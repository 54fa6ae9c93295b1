"""The gateway's channel to the service."""

from dataclasses import dataclass

import grpc

_OPTIONS: list[tuple[str, int | str]] = [
    # Tokens go to the service itself, whatever proxy the environment names.
    ("grpc.enable_http_proxy", 0),
    # A service that comes back is noticed within half a second; gRPC's own backoff grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 400),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.enable_retries", 0),
    # A service that falls silent is given up within ten seconds. It allows a ping every five.
    ("grpc.keepalive_time_ms", 6000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # A fixed window: gRPC would grow it until it buffered a whole archive for a client that does not read.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2 << 20),
    ("grpc.http2.max_frame_size", 2 << 20),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.lb_policy_name", "round_robin"),
]


@dataclass(frozen=True)
class Upstream:
    target: str
    tls: bool = False
    # PEM certificates to trust in place of the public roots.
    roots: bytes | None = None
    # The name to expect in the certificate, if not the target's.
    name: str | None = None

    def connect(self) -> grpc.aio.Channel:
        if not self.tls:
            return grpc.aio.insecure_channel(self.target, _OPTIONS)
        override = [("grpc.ssl_target_name_override", self.name)] if self.name else []
        return grpc.aio.secure_channel(self.target, grpc.ssl_channel_credentials(self.roots), [*_OPTIONS, *override])
