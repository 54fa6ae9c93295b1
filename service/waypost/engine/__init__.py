"""Moves an execution's state. It is pure: what it needs from outside is handed in, or asked for as a value."""
