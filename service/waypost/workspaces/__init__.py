"""A project's folder: where it may lie, how it is made, its permissions file and its container's lifecycle."""
