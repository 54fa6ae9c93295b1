"""Runs Waypost on a machine: its processes, ports, logs and embedded database."""

import os

# Starting Postgres as another user really forks. gRPC's fork handlers would run in the child before it execs, and can
# crash it. Nothing here uses gRPC after a fork, and gRPC reads this when it starts.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
