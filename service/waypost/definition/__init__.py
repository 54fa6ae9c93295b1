"""Turns a workflow's JSON into an immutable compiled graph, or into a list of issues."""
