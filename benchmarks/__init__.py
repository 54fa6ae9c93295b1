"""Times Waypost beside its peers and its floor. docs/performance.md gives the method."""
