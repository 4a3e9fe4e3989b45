"""What is wrong with a data set. Readers go on after a fault, so that one pass names them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from visionkit.errors import FileError, VisionkitError


class Problem(NamedTuple):
    """An "error" stops training and scoring. A "warning" says what was dropped, changed or looks wrong."""

    severity: str
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return str(FileError(Path(self.file), self.message, self.line))


class Problems:
    """Problems in the order found, each listed once."""

    def __init__(self) -> None:
        self._found: dict[Problem, None] = {}

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._found)

    def extend(self, others: "Problems") -> None:
        self._found |= others._found

    def warn(self, file: Path, message: str, line: int | None = None) -> None:
        self._found[Problem("warning", str(file), line, message)] = None

    def error(self, file: Path, message: str, line: int | None = None) -> None:
        self._found[Problem("error", str(file), line, message)] = None

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record a `FileError` from the block as an error, and go on after the block."""
        try:
            yield
        except FileError as error:
            self.error(error.file, error.reason, error.line)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self if problem.severity == "error"]

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self if problem.severity == "warning"]

    def refuse_errors(self) -> None:
        if errors := self.errors:
            count = "1 error" if len(errors) == 1 else f"{len(errors)} errors"
            raise VisionkitError("\n  ".join([f"The data has {count}:", *map(str, errors)]))
