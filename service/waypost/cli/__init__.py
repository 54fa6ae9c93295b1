"""The `waypost` command."""


def main() -> None:
    from waypost.cli.app import app

    app(prog_name="waypost")
