"""`key=value` arguments. Paths and patterns are taken as typed; all else follows Hydra's override grammar."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from visionkit.errors import VisionkitError

PATH_KEYS = frozenset(
    {
        "dataset.root",
        "dataset.labels",
        "weights",
        "init",
        "source",
        "depth",
        "output",
        "predictions",
        "labels",
        "resume",
        "runs",
    }
)
TEXT_KEYS = PATH_KEYS | {"dataset.group", "group", "name"}


@dataclass
class Arguments:
    """`values` maps each key, with any `+` or `~` before it, to its text."""

    values: dict[str, str] = field(default_factory=dict)
    multirun: bool = False
    config_dir: str | None = None

    @classmethod
    def parse(cls, words: Iterable[object], keywords: Mapping[str, Any] | None = None) -> "Arguments":
        """`keywords` are a Python function's arguments, in which None stands for one that was not given."""
        arguments, remaining = cls(), map(str, words)
        for word in remaining:
            key, equals, value = word.partition("=")
            if word in ("-m", "--multirun"):
                arguments.multirun = True
            elif key in ("-cd", "--config-dir"):
                arguments.config_dir = value or next(remaining, "")
            elif (equals or key.startswith("~")) and not key.startswith("-"):
                arguments.values[key] = value
            else:
                raise VisionkitError(f"Arguments are written key=value, but got '{word}'. See visionkit --help.")
        for key, value in (keywords or {}).items():
            if value is not None and key != "overrides":
                arguments.values |= _texts(key, value)
        return arguments

    def with_values(self, values: dict[str, str]) -> "Arguments":
        return Arguments(self.values | values, False, self.config_dir)


def _texts(key: str, value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {k: text for name, own in value.items() for k, text in _texts(f"{key}.{name}", own).items()}
    plain = isinstance(value, os.PathLike) or (isinstance(value, str) and (key in TEXT_KEYS or value.isidentifier()))
    return {key: os.fspath(value) if plain else json.dumps(value, default=os.fspath, ensure_ascii=False)}


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (pathlib raises on a name that is too long)


def literal(key: str, text: str) -> str | None:
    """The value if it is plain text that must not go through Hydra's grammar."""
    if key == "pretrained" and text.lower() not in ("true", "false") and ("," not in text or _exists(text)):
        return text
    if key not in TEXT_KEYS or text in ("", "null"):
        return None
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and not _exists(text)
    text = text[1:-1] if quoted else text
    return str(Path(text).expanduser()) if key in PATH_KEYS and text.startswith("~/") else text


def parse_override(key: str, text: str) -> Override:
    try:
        return OverridesParser.create().parse_override(key if key.startswith("~") else f"{key}={text or 'null'}")
    except HydraException as error:
        raise VisionkitError(f"Could not read '{key}={text}'. Put quotes inside the shell's: {key}=\"'…'\".") from error


def value_of(key: str, text: str) -> Any:
    """One argument's value, as a plain Python value."""
    if (plain := literal(key, text)) is not None:
        return plain
    override = parse_override(key, text)
    if override.is_sweep_override():
        raise VisionkitError(f"{key}={text} has several values. To sweep them, use: visionkit train -m …")
    value = override.value()
    return getattr(value, "text", value)


def sweep_values(key: str, text: str) -> list[str]:
    """The texts that an argument stands for in a sweep. An existing path is one value, commas and all."""
    if key == "dataset.root" and not _exists(text) and all(map(_exists, text.split(","))):
        return text.split(",")
    if literal(key, text) is not None or not (override := parse_override(key, text)).is_sweep_override():
        return [text]
    if not override.is_discrete_sweep():
        raise VisionkitError(f"{key}={text} is not a list of values. Use a,b,c or range(start,stop).")
    return list(override.sweep_string_iterator())
