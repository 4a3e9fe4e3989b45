"""Hydra's own entry point, for its flags that only print: `--cfg`, `--info` and tab completion."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import hydra
from omegaconf import OmegaConf

from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose_in, config_folder, hydra_app
from visionkit.workflows.datasets import with_experiment
from visionkit.workflows.resume import resumed_config
from visionkit.workflows.runs import Run

_TRAINING_CONFIG = ("train", "check", "summary")
_VALUED = ("-cd", "--config-dir", "-cp", "--config-path", "-cn", "--config-name")


def inform(command: str, words: list[str], commands: Sequence[str]) -> None:
    if any(word.startswith("query=") for word in words):
        # The shell passes the whole line, in which Hydra would take our command for an override.
        program, _, rest = os.environ["COMP_LINE"].partition(" ")
        command, space, rest = rest.lstrip().partition(" ")
        if not space or command not in commands:
            print(" ".join(name for name in commands if name.startswith(command)))
            return
        os.environ["COMP_LINE"] = f"{program} {rest}"
    name = "train" if command in _TRAINING_CONFIG else command
    flags, own = _split(words)
    arguments = Arguments.parse(own).first()
    if resumed := arguments.value("resume"):
        del arguments.values["resume"]
        print(OmegaConf.to_yaml(resumed_config(Run(Path(resumed)), arguments)), end="")
        return
    if name == "train" and "query=" not in str(words):
        arguments = with_experiment(arguments, quiet=True)
    with config_folder(arguments) as folder:
        with hydra_app(folder):
            overrides = (
                [] if {"-sc", "--shell-completion"} & set(flags) else compose_in(folder, name, arguments).overrides
            )
        given, sys.argv = sys.argv, ["visionkit", *overrides, *flags]
        try:
            hydra.main(str(folder), arguments.config_name or name, version_base="1.3")(lambda _: None)()
        finally:
            sys.argv = given


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Hydra's flags with their values, and the words that choose the config."""
    flags: list[str] = []
    own: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        is_override = ("=" in word or word.startswith("~")) and not word.startswith(
            ("-", "install=", "uninstall=", "query=")
        )
        chooses = is_override or before in _VALUED or word.partition("=")[0] in (*_VALUED, "-m", "--multirun")
        (own if chooses else flags).append(word)
    return flags, own
