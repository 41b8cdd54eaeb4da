"""Errors that a person is meant to read, without a traceback."""


class CondctlError(Exception):
    """Something failed, and the message says what."""


class InputError(CondctlError):
    """A flag, file or spec is wrong."""
