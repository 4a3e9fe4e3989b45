"""Words and Python keywords as Hydra overrides. Paths and patterns are taken as typed, and quoted for Hydra."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from visionkit.config.upgrade import renamed
from visionkit.errors import VisionkitError

PATH_KEYS = frozenset(
    {
        *("dataset.root", "dataset.labels", "weights", "init", "source", "depth", "output", "predictions", "labels"),
        *("resume", "runs", "code", "split_from"),
    }
)
TEXT_KEYS = PATH_KEYS | {"dataset.group", "group", "name"}
_GROUPS = ("dataset", "model", "loss", "augmentation", "optimizer", "scheduler", "trainer", "launcher", "pipeline")
_SEVERAL = ("dataset.root", "dataset.labels", "code")  # may be [a,b]


@dataclass
class Arguments:
    """`values` maps each key, with any `+` or `~` before it, to its text in Hydra's grammar."""

    values: dict[str, str] = field(default_factory=dict)
    multirun: bool = False
    config_dir: str | None = None
    config_name: str | None = None

    @classmethod
    def parse(cls, words: Iterable[object], keywords: Mapping[str, Any] | None = None) -> "Arguments":
        """`keywords` are a Python function's arguments, in which None stands for one that was not given."""
        words = [str(word) for word in words]
        arguments, remaining = (
            cls(multirun=not {"-m", "--multirun", "hydra.mode=MULTIRUN"}.isdisjoint(words)),
            iter(words),
        )
        for word in remaining:
            key, equals, text = word.partition("=")
            if key in ("-cd", "--config-dir", "-cp", "--config-path"):
                arguments.config_dir = text or next(remaining, "")
            elif key in ("-cn", "--config-name"):
                arguments.config_name = text or next(remaining, "")
            elif (equals or key.startswith("~")) and not key.startswith("-"):
                arguments.values[renamed(key)] = _from_typed(key.lstrip("+"), text, arguments.multirun)
            elif word not in ("-m", "--multirun", "-r", "--run"):
                raise VisionkitError(f"Arguments are written key=value, but got '{word}'. See visionkit --help.")
        for key, value in (keywords or {}).items():
            if value is not None and key != "overrides":
                arguments._add(key, value)
        return arguments

    def _add(self, key: str, value: Any) -> None:
        if key in _GROUPS and callable(value) and hasattr(value, "__qualname__"):
            value = {"_target_": value}
        if key in _GROUPS and isinstance(value, Mapping):
            for name, own in value.items():
                self._add(f"{key}.{name}", own)
        elif self.multirun and isinstance(value, list | range):
            self.values[renamed(key)] = ",".join(to_text(own, key) for own in value)
        else:
            self.values[renamed(key)] = to_text(value, key)

    @property
    def keys(self) -> set[str]:
        return {key.lstrip("+~") for key in self.values}

    def value(self, key: str) -> Any:
        """What was given for a key, or None. Of a sweep's values, the first."""
        text = next((text for typed, text in self.first().values.items() if typed.lstrip("+") == key), "null")
        return OmegaConf.to_container(OmegaConf.create([value_of(key, text)]), resolve=key in TEXT_KEYS)[0]  # type: ignore[index]

    def with_values(self, values: Mapping[str, str]) -> "Arguments":
        return replace(self, values={**self.values, **values})

    def first(self) -> "Arguments":
        """The arguments of a sweep's first job."""
        values = {key: next(sweep_texts(key, text)) if self.multirun else text for key, text in self.values.items()}
        return replace(self, values=values, multirun=False)


def to_text(value: Any, key: str = "") -> str:
    """A Python value in Hydra's grammar.

    >>> to_text({"_target_": range, "sizes": (1, 2.5, None), "name": "a, b"})
    "{_target_:'builtins.range',sizes:[1,2.5,null],name:'a, b'}"
    """
    if isinstance(value, Mapping):
        names = (re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", str(name)) for name in value)
        return "{" + ",".join(f"{name}:{to_text(own)}" for name, own in zip(names, value.values(), strict=True)) + "}"
    if isinstance(value, list | tuple | range):
        return f"[{','.join(to_text(own, key) for own in value)}]"
    if isinstance(value, os.PathLike) or (isinstance(value, str) and key in TEXT_KEYS):
        text = os.fspath(value)
        text = os.path.expanduser(text) if key in PATH_KEYS else text  # noqa: PTH111 (a Path would drop "./")
        interpolates = key in ("output", "name") and isinstance(value, str)  # as in output=runs/${seed}
        value = text if interpolates else text.replace("${", "\\${")
    elif callable(value) and hasattr(value, "__qualname__"):
        value = f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    if value is None or isinstance(value, bool | int | float) or hasattr(value, "item"):
        return "null" if value is None else str(value).lower()
    raise VisionkitError(
        f"{key or 'A setting'} cannot be a {type(value).__name__} object, since a run's config is saved as text. "
        "Give its class, or a mapping with '_target_' and its arguments."
    )


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (pathlib raises on a name that is too long)


def _from_typed(key: str, text: str, multirun: bool) -> str:
    if key == "pretrained" and text.lower() not in ("true", "false") and ("," not in text or _exists(text)):
        return to_text(text, "weights")
    if text in ("", "null") or not (key in TEXT_KEYS or (key == "experiments" and text.endswith(".yaml"))):
        return text or "null"
    if _exists(text):
        return to_text(text, key)
    if key in _SEVERAL and text[0] + text[-1] == "[]":
        quoted = "'" in text or '"' in text
        return text if quoted else to_text([None if x == "null" else x for x in re.split(r",\s*", text[1:-1])], key)
    if key in _SEVERAL and all(map(_exists, parts := text.split(","))):
        return ",".join(to_text(part, key) for part in parts) if multirun else to_text(parts, key)
    return to_text(text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text, key)


def parse_override(key: str, text: str) -> Override:
    try:
        return OverridesParser.create().parse_override(key if key.startswith("~") else f"{key}={text}")
    except HydraException as error:
        raise VisionkitError(f"Could not read '{key}={text}'. Put quotes inside the shell's: {key}=\"'…'\".") from error


def value_of(key: str, text: str) -> Any:
    """One argument's value, as a plain Python value."""
    override = parse_override(key, text)
    if override.is_sweep_override():
        raise VisionkitError(f"{key}={text} has several values. To sweep them, use: visionkit train -m …")
    return override.value()


def sweep_texts(key: str, text: str) -> Any:
    """An iterator over the texts that an argument stands for in a sweep. An interval gives its start."""
    override = parse_override(key, text)
    if override.is_interval_sweep():
        return iter([str(override.value().start)])  # type: ignore[union-attr]
    if override.is_sweep_override() and not text.startswith("glob("):
        return iter(override.sweep_string_iterator())
    return iter([text])
