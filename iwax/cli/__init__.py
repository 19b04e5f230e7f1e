"""The ``iwax`` command. Nothing heavy is imported until a command needs it."""

from iwax.cli.running import main

__all__ = ["main"]
