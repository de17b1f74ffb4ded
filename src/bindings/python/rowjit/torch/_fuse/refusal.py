"""The error for code that no formula can stand for."""

import linecache
import sys
from types import FrameType
from typing import NamedTuple


class Place(NamedTuple):
    """An operation, and where the user's code calls it."""

    operation: str
    file: str
    line: int

    @classmethod
    def of_caller(cls, operation: str) -> "Place":
        frame: FrameType = sys._getframe()
        while frame.f_back and is_library(frame.f_globals.get("__name__")):
            frame = frame.f_back
        return cls(operation, frame.f_code.co_filename, frame.f_lineno)


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in ("torch", "rowjit")


class Refusal(NotImplementedError):
    """Without a place, the cause is a sentence. With one, it goes on from the operation's name."""

    def __init__(self, cause: str, place: Place | None = None) -> None:
        super().__init__(cause, place)
        self.cause, self.place = cause, place

    @property
    def reason(self) -> str:
        return f"{self.place.operation} {self.cause}" if self.place else self.cause

    def __str__(self) -> str:
        if self.place is None:
            return f"fuse: {self.reason}"
        _, file, line = self.place
        source = linecache.getline(file, line).strip()
        return f"fuse: {file}:{line}: {self.reason}" + (f"\n    {source}" if source else "")


class Watched(Refusal):
    """A hook or a tensor subclass has to see the operations that were written."""
