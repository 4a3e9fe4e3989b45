"""The `visionkit` command. It imports a command only to run it, so that help is instant."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import metadata, resources
from typing import Any

import visionkit
from visionkit.errors import VisionkitError, require_choice

COMMANDS = ("demo", "check", "train", "evaluate", "predict", "export", "score", "report", "summary")
HELP = resources.files("visionkit.cli") / "help"
# Hydra's flags that only print something.
_INFORMING = ("-c", "--cfg", "-i", "--info", "-sc", "--shell-completion", "--hydra-help")


def main(argv: Sequence[str] | None = None) -> int:
    command, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the letters of a file's name
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # its words on a bad image repeat ours, without the name
    if "" not in sys.path:
        sys.path.append("")  # a config's `_target_` may lie in the working directory
    try:
        if command in ("-h", "--help", "help"):
            print((HELP / "visionkit.txt").read_text("utf-8"), end="")
        elif command == "--version":
            print(f"visionkit {metadata.version('visionkit')}")
        elif command in _INFORMING:
            _inform("train", [command, *words])
        else:
            require_choice("command", command, COMMANDS)
            if {"-h", "--help"} & set(words):
                print((HELP / f"{command}.txt").read_text("utf-8"), end="")
            elif any(word.partition("=")[0] in _INFORMING for word in words):
                _inform(command, words)
            else:
                return _status(command, _run(command, words))
    except (VisionkitError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _inform(command: str, words: list[str]) -> None:
    from visionkit.cli.inform import inform

    inform(command, words, COMMANDS)


def _run(command: str, words: Sequence[str]) -> Any:
    from visionkit.runtime.machine import keep_freed_memory

    with keep_freed_memory():
        return getattr(visionkit, command)(*words)


def _status(command: str, result: Any) -> int:
    """A check that found errors, or a sweep with failed jobs, has done its work and still exits with 1."""
    if command == "check":
        return int(any(problem["severity"] == "error" for problem in result.summary["problems"]))
    return int(bool(getattr(result, "failed", ())))
