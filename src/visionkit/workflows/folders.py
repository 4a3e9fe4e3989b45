"""Choosing an output folder, and holding it against other commands."""

import itertools
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from visionkit.config.keys import Config
from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import OUTPUT_MARKER, write_text
from visionkit.workflows.ranks import ERROR_FILE, exit_on_error, on_first_rank, outside_ranks
from visionkit.workflows.runs import MARKER_TEXT, Run

# A folder that has one of these holds results. One with only a config is a start that failed, and can be used again.
RESULTS = (
    *("model.safetensors", "checkpoints", "history.csv", "metrics.json", "report.html", "summary.json", "sweep.json"),
    *("detections.json", "counts.csv", "maps", "pictures", "samples.png", "table.csv", "data", "slurm"),
    *("groups.csv", "objects.csv", "masks", "cutouts", "labelled", "model.onnx", "model.xml", "model.bin"),
    *("per_image.csv", "statistics.npz", "figures", "tracks.csv", "details.json"),
)
LOCK_WAIT = 8  # seconds: the loader processes of a killed run take up to 5 to notice


@contextmanager
def locked(folder: Path, wait: float | None = None) -> Iterator[None]:
    """Be the only command that writes into this folder. The system frees the lock when its holder dies."""
    try:
        held = FileLock(folder / ".lock").acquire(timeout=LOCK_WAIT if wait is None else wait)
    except Timeout as error:
        raise VisionkitError(f"{folder} is in use by another visionkit command.") from error
    with held:
        yield


@contextmanager
def claim(config: Config) -> Iterator[Run]:
    """Hold the config's `output`, or else a new folder under runs/.

    Call `run.save_config` once the inputs have been checked. Without that, all is left as it was found.
    """
    with ExitStack() as stack:
        if config["command"] not in ("train", "evaluate"):
            yield stack.enter_context(_new_run(config))
            return
        run = on_first_rank(lambda: stack.enter_context(_new_run(config)))
        if outside_ranks().total > 1:
            stack.enter_context(exit_on_error(run.dir, show=True))
        yield run


@contextmanager
def reclaim(run: Run) -> Iterator[None]:
    """Hold a folder whose run is to resume."""
    with ExitStack() as stack:

        def hold() -> None:
            stack.enter_context(locked(run.dir))
            (run.dir / ERROR_FILE).unlink(missing_ok=True)

        on_first_rank(hold)
        if outside_ranks().total > 1:
            stack.enter_context(exit_on_error(run.dir, show=True))
        yield


@contextmanager
def _new_run(config: Config) -> Iterator[Run]:
    if config["output"]:
        _refuse_used(Path(config["output"]))
    folder, made = _make_folder(config)
    with locked(folder, wait=0):
        _refuse_used(folder)  # another command may have come and gone since
        marker, before = folder / OUTPUT_MARKER, set(os.listdir(folder))  # noqa: PTH208 (names are wanted)
        theirs = set() if marker.exists() else before - {".lock", ".hydra", ERROR_FILE}
        (folder / ERROR_FILE).unlink(missing_ok=True)
        try:
            if theirs:  # they stay visible as data, and only our own entries are hidden
                write_text(marker, MARKER_TEXT + "\n".join(RESULTS))
            yield Run(folder)
        finally:
            if not (folder / "config.yaml").exists():
                _undo(folder, {".lock", *({".hydra", OUTPUT_MARKER, ERROR_FILE} - before)}, made)
            elif theirs:
                write_text(marker, MARKER_TEXT + "\n".join(sorted(set(os.listdir(folder)) - theirs)))  # noqa: PTH208


def _refuse_used(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise VisionkitError(f"output={folder} is a file. Give a folder.")
    names = RESULTS if (folder / OUTPUT_MARKER).exists() else (*RESULTS, "config.yaml", "split.json")
    if taken := next((name for name in names if (folder / name).exists()), None):
        resumable = any((folder / name).exists() for name in ("checkpoints", "sweep.json", "slurm"))
        hint = f", or resume it: visionkit train resume={folder}" if resumable else "."
        raise VisionkitError(f"{folder} already holds a run ({taken}). Choose another output={hint}")


def _make_folder(config: Config) -> tuple[Path, list[Path]]:
    """The output folder, and those on the way to it that did not exist, the deepest first."""
    stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{config.get('experiments') or config['command']}"
    for attempt in itertools.count(1):
        folder = Path(config["output"] or Path("runs", stamp if attempt == 1 else f"{stamp}_{attempt}"))
        made = [own for own in (folder, *folder.parents) if not os.path.lexists(own)]
        try:
            folder.mkdir(parents=True, exist_ok=bool(config["output"]))
            break
        except OSError as error:
            if config["output"] or not os.path.lexists(folder):
                raise FileError(folder, f"could not be made: {error.strerror}. Give another output=") from error
    return folder, made


def _undo(folder: Path, entries: set[str], made: list[Path]) -> None:
    with suppress(OSError):  # a folder that is not empty stays
        for entry in (folder / name for name in entries):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink(missing_ok=True)
        for own in made:
            own.rmdir()
