"""Lets `python -m waypost.cli` stand for `waypost`."""

from waypost.cli import main

main()
