"""The one error type that users see without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any


class VisionkitError(Exception):
    """Something that the user can put right. The message says what and how."""


class FileError(VisionkitError):
    """A fault in one of the user's files, with its place."""

    def __init__(self, file: Path, reason: str, line: int | None = None) -> None:
        super().__init__(file, reason, line)
        self.file, self.reason, self.line = file, reason, line

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.reason}"


def import_extra(package: str, extra: str) -> Any:
    """An optional package, or an error that says how to install it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise VisionkitError(f"This needs {package}, of visionkit's '{extra}' extra: pip install {package}") from error


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that names the valid word nearest to `name`, or nothing if none is near.

    >>> suggest("minuts", ["minutes", "seed"])
    " Did you mean 'minutes'?"
    """
    nearest = difflib.get_close_matches(name, list(valid), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def require_choice(what: str, name: object, valid: Iterable[str]) -> None:
    """Refuse `name` unless it is one of `valid`."""
    choices = list(valid)
    if name not in choices:
        raise VisionkitError(
            f"Unknown {what} '{name}'.{suggest(str(name), choices)} Choose from: {', '.join(choices)}."
        )
