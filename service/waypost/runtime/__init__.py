"""The use cases: load, advance, commit. No process owns an execution, so any replica serves any call."""
