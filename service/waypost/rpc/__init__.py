"""The gRPC edge: who may call what, protobuf in and out, and the one table from refusals to status codes."""
