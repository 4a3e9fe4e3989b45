"""From arguments to one plain, checked config, through Hydra. No Hydra state outlives a call."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from visionkit.config.arguments import Arguments, parse_override, value_of
from visionkit.config.checks import check_new_key, check_type, check_values
from visionkit.config.keys import Config, flatten, get_key, set_key
from visionkit.config.targets import BUNDLED, instantiate
from visionkit.config.upgrade import upgrade
from visionkit.errors import VisionkitError, require_choice
from visionkit.media.files import existing

__all__ = ["Config", "compose", "flatten", "instantiate", "require"]
_GLOBAL = b"# @package _global_\n"


class Composed(NamedTuple):
    """The `config` of a command or of a sweep's first job, Hydra's own node, and the `overrides` for Hydra."""

    config: Config
    hydra: Config
    overrides: list[str]


def compose(command: str, arguments: Arguments) -> Config:
    """The command's config, with the chosen groups and every override in place and all interpolations resolved."""
    if command != "train":  # only a training's output and name are interpolated
        typed = arguments.values.keys() & {"output", "name"}
        arguments = arguments.with_values(
            {key: re.sub(r"(?<!\\)\$\{", r"\\${", arguments.values[key]) for key in typed}
        )
    with config_folder(arguments) as folder, hydra_app(folder):
        return compose_in(folder, command, arguments).config


@contextmanager
def config_folder(arguments: Arguments) -> Iterator[Path]:
    """Our configs with the user's laid over them. Hydra's search path would let ours win over one of the same name."""
    files = {path.relative_to(BUNDLED / "conf"): path for path in (BUNDLED / "conf").rglob("*.yaml")}
    for parent in (BUNDLED, Path.cwd()):
        files |= {path.relative_to(parent): path for path in (parent / "experiments").glob("*.yaml")}
    if arguments.config_dir is not None:
        own = existing(arguments.config_dir)
        files |= {path.relative_to(own): path for path in own.rglob("*.yaml")}
    if str(arguments.value("experiments")).endswith(".yaml"):
        files[Path("experiments/own.yaml")] = existing(arguments.value("experiments"))
    with tempfile.TemporaryDirectory() as folder:
        for name, path in files.items():
            (copy := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
            if name.parts[0] == "experiments" and b"@package" not in content:
                content = _GLOBAL + content
            copy.write_bytes(content)
        yield Path(folder)


@contextmanager
def hydra_app(folder: Path) -> Iterator[Any]:
    """Hydra on that folder of configs, with its `run` and `multirun`. Its errors become one line."""
    callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None  # we may run inside a Hydra app
    try:
        with hydra.initialize_config_dir(str(folder.absolute()), job_name="visionkit", version_base="1.3"):
            yield GlobalHydra.instance().hydra
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        reason = " ".join(str(error).replace(f"{folder}/", "").split("\n\n")[0].split())
        raise VisionkitError(f"The config cannot be composed: {reason}") from error
    finally:
        GlobalHydra.instance().hydra = callers


def compose_in(folder: Path, command: str, arguments: Arguments) -> Composed:
    """Hydra chooses the files. The values are set here, so that a mistake in one gets a short message."""
    groups = {path.name for path in folder.iterdir() if path.is_dir()} - {"hydra"}
    first, choices, overrides, values = arguments.first().values, [], [], {}
    for typed, text in arguments.values.items():
        key = typed.lstrip("+~")
        if key.startswith(("hydra.", "hydra/")):
            choices.append(_word(typed, text))
            overrides.append(choices[-1])
        elif key in groups and not text.startswith("{"):
            if command != "train" and f"- {key}:" not in (folder / f"{command}.yaml").read_text():
                raise VisionkitError(f"`visionkit {command}` takes no {key}=.")
            choices.append(f"{key}={_choice(folder, key, first[typed])}")
            overrides.append(choices[-1] if first[typed] == text else f"{key}={text}")
        else:
            values[typed] = first[typed]
    composed: Any = hydra.compose(arguments.config_name or command, choices, return_hydra_config=True)
    config: Any = OmegaConf.to_container(composed)
    node = config.pop("hydra")
    new = {f"dataset.{key}" for key in _dataset_defaults().keys() - config.get("dataset", {}).keys()}
    new |= override(_with_dataset_defaults(config), values)
    for typed in values:
        key = typed.lstrip("+")
        if key.startswith("~") and ("." not in key or key.startswith("~dataset.")):
            overrides.append(f"{key[1:]}=null")  # the workflows expect each of their keys
        else:
            overrides.append(_word(f"++{key}" if key in new else key, arguments.values[typed]))
    if "output" in config and not config["output"]:
        sweeps = arguments.multirun or node["mode"] is not None
        config["output"] = _hydra_folder(composed, "hydra.sweep.dir" if sweeps else "hydra.run.dir")
    return Composed(check_values(resolved(config, command, node, arguments)), node, overrides)


def _dataset_defaults() -> Config:
    return yaml.safe_load((BUNDLED / "conf" / "dataset" / "folder.yaml").read_bytes())


def _with_dataset_defaults(config: Config) -> Config:
    """A user's dataset file need hold no more than its root."""
    if "dataset" in config:
        config["dataset"] = _dataset_defaults() | config["dataset"]
    return config


def _word(key: str, text: str) -> str:
    return key if key.startswith("~") else f"{key}={text}"


def _choice(folder: Path, group: str, text: str) -> str:
    chosen = value_of(group, text) or "none"
    if group == "experiments" and str(chosen).endswith(".yaml"):
        return "own"
    for name in chosen if isinstance(chosen, list) else [chosen]:
        require_choice(group, name, sorted(path.stem for path in (folder / group).glob("*.yaml")))
    return f"[{','.join(chosen)}]" if isinstance(chosen, list) else chosen


def _hydra_folder(composed: Any, key: str) -> str | None:
    """Hydra's output folder, if the user has set it."""
    folder = str(OmegaConf.select(composed, key))
    return None if folder.startswith(("outputs/2", "multirun/2")) else folder


def resolved(config: Config, command: str, node: Config, arguments: Arguments) -> Config:
    """Resolve the interpolations, given Hydra's own `node`. Those of the run's folder stay, since it may move."""
    node = node | {"job": node["job"] | {"num": 0} if node["job"]["num"] == "???" else node["job"]}
    text = re.sub(
        r"\$\{hydra:(runtime\.output_dir|run\.dir)\}", "${output}", json.dumps(_with_dataset_defaults(config))
    )
    root = OmegaConf.create(json.loads(text.replace("${hydra:", "${hydra.")) | {"hydra": node})
    output, root.output = root.get("output"), "\\${output}"
    values = {
        key: OmegaConf.to_container(own, resolve=True) if OmegaConf.is_config(own := root[key]) else own
        for key in config
    }
    named = {"experiments": name} if (name := node["runtime"]["choices"].get("experiments")) else {}
    return upgrade({"command": command, **named, **values, "output": output}, arguments.keys)


def override(config: Config, texts: Mapping[str, str]) -> set[str]:
    """Set values by their dotted keys. Returns the keys that are new."""
    new = set()
    for typed in sorted(texts, key=lambda typed: not typed.endswith("._target_")):  # it says which keys there are
        key = typed.lstrip("+~")
        value = None if parse_override(typed, "null").is_delete() else value_of(key, texts[typed])
        is_node = isinstance(get_key(config, key), dict)
        if key not in flatten(config) and not is_node:
            check_new_key(config, key, typed.startswith("+"))
            new.add(key)
        elif isinstance(value, dict):
            new.add(key)
        check_type(key, value, get_key(config, key))
        set_key(config, key, value)
    return new


def require(config: Config, key: str, example: str) -> Any:
    if (value := get_key(config, key)) is None:
        raise VisionkitError(f"`visionkit {config['command']}` needs {key}={example}.")
    return value
