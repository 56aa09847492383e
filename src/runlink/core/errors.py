"""The error that users are meant to read."""


class RunlinkError(Exception):
    """Bad input or set-up. The message says what happened and what to do next; the CLI exits 2 with it."""
