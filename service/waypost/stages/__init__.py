"""What a `stage` node can run: pure functions from arguments to output fields."""
