"""The `visionkit` command. It imports a command only to run it, so that help is instant."""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata, resources
from typing import Any

import visionkit
from visionkit.errors import VisionkitError, require_choice

COMMANDS = ("demo", "check", "train", "evaluate", "predict", "export", "score", "report", "summary")
HELP = resources.files("visionkit.cli") / "help"


def main(argv: Sequence[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the letters of a file's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if command in ("-h", "--help", "help"):
            print((HELP / "visionkit.txt").read_text("utf-8"), end="")
        elif command == "--version":
            print(f"visionkit {metadata.version('visionkit')}")
        else:
            require_choice("command", command, COMMANDS)
            if {"-h", "--help"} & set(arguments):
                print((HELP / f"{command}.txt").read_text("utf-8"), end="")
            else:
                return _status(command, _run(command, arguments))
    except (VisionkitError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(command: str, arguments: Sequence[str]) -> Any:
    import cv2
    from PIL import Image

    # The libraries' own words about a bad image would only repeat ours, without the file's name.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return getattr(visionkit, command)(*arguments)


def _status(command: str, result: Any) -> int:
    """A check that found errors, or a sweep with failed jobs, has done its work and still exits with 1."""
    if command == "check":
        return int(any(problem["severity"] == "error" for problem in result.summary["problems"]))
    return int(bool(getattr(result, "failed", ())))
