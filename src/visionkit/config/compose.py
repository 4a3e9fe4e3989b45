"""From arguments to one plain, checked config, through Hydra. No Hydra state outlives a call."""

import inspect
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, InstantiationException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

import visionkit
from visionkit.config.arguments import Arguments, literal, parse_override, value_of
from visionkit.errors import VisionkitError, require_choice, suggest
from visionkit.media.files import existing

Config = dict[str, Any]

_PACKAGE = Path(visionkit.__file__).parent
BUNDLED = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1]  # a wheel, or else a checkout
_GLOBAL = "# @package _global_\n"
# The least value of each number that can be out of range. The type of the bound is the type of the key.
_LEAST = {
    "size": 64,
    "batch_size": 1,
    "nominal_batch_size": 1,
    "seed": 0,
    "dataset.seed": 0,
    "workers": 0,
    "cache_mb": 0,
    "jobs": 1,
    "minutes": 0.001,
    "scanner": 0.0,
    "threshold": 0.001,
    "mm_per_pixel": 0.000001,
    "calibration_images": 1,
    "trainer.max_epochs": -1,
}


def compose(command: str, arguments: Arguments) -> Config:
    """The command's config, with the chosen groups and every override in place and all interpolations resolved."""
    with _config_folder(arguments) as (folder, choices):
        groups = {path.name for path in folder.iterdir() if path.is_dir()}
        for key, text in choices.items():
            if key in groups and text != "null":
                value_of(key, text)
                require_choice(key, text, sorted(path.stem for path in (folder / key).glob("*.yaml")))
        selected = [f"{key}={text}" for key, text in choices.items() if key in groups]
        for key in choices.keys() & groups:
            if f"- {key}:" not in (folder / f"{command}.yaml").read_text():
                raise VisionkitError(f"`visionkit {command}` takes no {key}=.")
        composed = _hydra_compose(folder, command, selected)
        params = OmegaConf.to_container(composed.hydra.sweeper).get("params")  # type: ignore[union-attr]
        OmegaConf.set_struct(composed, False)
        del composed["hydra"]
    config: Any = OmegaConf.to_container(composed)
    texts = {key: text for key, text in choices.items() if key not in groups}
    override(config, texts)
    try:
        for key, text in texts.items():
            if (plain := literal(key, text)) is not None:  # a path is never an interpolation
                set_key(config, key, plain.replace("${", "\\${"))
        config = OmegaConf.to_container(OmegaConf.create(config), resolve=True)
    except OmegaConfBaseException as error:
        raise VisionkitError(f"The config cannot be resolved: {str(error).splitlines()[0]}") from error
    if params and "grid" in config:
        config["grid"] = {**params, **config["grid"]}
    check_values(config)
    return {"command": command, **{key: text for key, text in choices.items() if key == "experiments"}, **config}


@contextmanager
def _config_folder(arguments: Arguments) -> Iterator[tuple[Path, dict[str, str]]]:
    """Our configs with the user's laid over them, so that a user's file wins even if it is named like one of ours."""
    values = {
        key.lstrip("+") if key.lstrip("+") == "experiments" else key: text for key, text in arguments.values.items()
    }
    files = {path.relative_to(BUNDLED / "conf"): path for path in (BUNDLED / "conf").rglob("*.yaml")}
    for parent in (BUNDLED, Path.cwd()):
        files |= {path.relative_to(parent): path for path in (parent / "experiments").glob("*.yaml")}
    if arguments.config_dir is not None:
        own = existing(arguments.config_dir)
        files |= {path.relative_to(own): path for path in own.rglob("*.yaml")}
    if values.get("experiments", "").endswith(".yaml"):
        files[Path("experiments/own.yaml")], values["experiments"] = existing(values["experiments"]), "own"
    with tempfile.TemporaryDirectory() as folder:
        for name, path in files.items():
            (copy := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
            needs_header = name.parts[0] == "experiments" and b"@package" not in content
            copy.write_bytes(_GLOBAL.encode() * needs_header + content)
        yield Path(folder), values


def _hydra_compose(folder: Path, name: str, overrides: list[str]) -> Any:
    callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None  # we may run inside a Hydra app
    try:
        with hydra.initialize_config_dir(str(folder), version_base="1.3"):
            return hydra.compose(name, overrides, return_hydra_config=True)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        reason = " ".join(str(error).replace(f"{folder}/", "").split("\n\n")[0].split())
        raise VisionkitError(f"The config cannot be composed: {reason}") from error
    finally:
        GlobalHydra.instance().hydra = callers


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value that is not a mapping, under its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {f"{prefix}{key}": value}
    return flat


def set_key(config: Config, key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        if not isinstance(config.get(parent), dict):
            config[parent] = {}
        config = config[parent]
    config[last] = value


def override(config: Config, texts: Mapping[str, str]) -> None:
    """Set values by their dotted keys. A key must exist, unless a `+` adds it or Lightning's Trainer has it."""
    for typed, text in texts.items():
        key, known = typed.lstrip("+~"), flatten(config)
        unsets_group = text == "null" and isinstance(config.get(key), dict)
        if key not in known and not typed.startswith("+") and not unsets_group:
            valid = [*known, *(_trainer_keys() if key.startswith("trainer.") else ()), "experiments"]
            if key not in valid:
                ends = [name for name in valid if name.endswith((f".{key}", f"_{key}"))]
                raise VisionkitError(f"Unknown key '{key}'.{suggest(min(ends, key=len) if ends else key, valid)}")
        value = None if parse_override(typed, "").is_delete() else value_of(key, text)
        _check_type(key, value, known.get(key))
        set_key(config, key, value)


def _trainer_keys() -> list[str]:
    from lightning import Trainer

    return [f"trainer.{name}" for name in inspect.signature(Trainer).parameters]


def _check_type(key: str, value: Any, default: Any) -> None:
    if value is None or key == "pretrained" or key.startswith("trainer.") or "${" in str(value):
        return
    for kind, name in ((bool, "true or false"), (int, "a whole number"), (float, "a number"), (list, "a list, [a,b]")):
        if type(default) is kind and type(value) not in (kind, int if kind is float else kind):
            raise VisionkitError(f"{key} must be {name}, not '{value}'.")


def check_values(config: Config) -> None:
    flat = flatten(config)
    for key, least in _LEAST.items():
        value = flat.get(key)
        if value is not None and not (type(value) in (int, type(least)) and value >= least):
            kind = "a whole number" if type(least) is int else "a number"
            raise VisionkitError(f"{key} must be {kind} of at least {least}, not '{value}'.")
    if flat.get("gradient_checkpointing") and flat.get("compile"):
        raise VisionkitError("gradient_checkpointing and compile cannot be used together.")


def require(config: Config, key: str, example: str) -> Any:
    if (value := flatten(config).get(key)) is None:
        raise VisionkitError(f"`visionkit {config['command']}` needs {key}={example}.")
    return value


def instantiate(node: Mapping[str, Any], **more: Any) -> Any:
    """The object that a config node with a `_target_` describes."""
    try:
        return hydra.utils.instantiate({**node, **more}, _convert_="all")
    except InstantiationException as error:
        raise VisionkitError(str(error.__cause__ or error).splitlines()[0]) from error
