"""The two ways in which a store can fail to open that a build knows how to mend."""

from yolo_encode.support.errors import StoreError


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
