"""Delivery of a workflow's files: their paths, their rendering, the archive, and the command that fetches it."""
