"""The HTTP gateway: one route, which serves the archive of a materialize step."""
