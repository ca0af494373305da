"""The errors that callers can act on. Each message says what to do next."""

from collections.abc import Sequence


class Error(Exception):
    """Base of every error that this package raises on purpose."""

    problems: Sequence[str] = ()
    """Every bad file or box, where the message names only the first few."""


class UsageError(Error, ValueError):
    """An option or argument is wrong, whatever the data holds."""


class InputError(Error):
    """The annotations or images cannot be used as they are."""


class StoreError(Error):
    """A store is missing, damaged, of a newer format, or not ours."""


class DeviceError(Error):
    """The GPU that was asked for cannot be used."""
