"""Runs Waypost on a machine: its processes, ports, logs and embedded database."""
