"""The package's exceptions."""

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


class Damaged(StoreError):
    """A store of ours in which something is missing, cut or altered."""

    def __init__(self, store: object, what: str) -> None:
        super().__init__(store, what)
        self.what = what

    def __str__(self) -> str:
        return (
            f"{self.args[0]} is damaged: {self.what}. "
            "Rebuild it by running its build command with --force, or copy it again."
        )


class NoStore(StoreError):
    """There is no store of ours at a path."""
