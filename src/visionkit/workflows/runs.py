"""Output folders: choosing one, and what a finished command leaves in it."""

import itertools
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from filelock import FileLock, Timeout

from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import OUTPUT_MARKER, existing, write_text

if TYPE_CHECKING:
    import pandas as pd

# A folder that has one of these holds results. One with only a config is a start that failed, and can be used again.
RESULTS = (
    *("model.safetensors", "checkpoints", "history.csv", "metrics.json", "report.html", "summary.json", "sweep.json"),
    *("detections.json", "counts.csv", "maps", "pictures", "samples.png", "table.csv", "data"),
    *("groups.csv", "objects.csv", "masks", "cutouts", "labelled", "model.onnx", "model.xml", "model.bin"),
)
LOCK_WAIT = 8  # seconds: the loader processes of a killed run take up to 5 to notice


@dataclass(frozen=True)
class Run:
    """A command's output folder."""

    dir: Path

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json, from `train`, `evaluate` and `score`."""
        return self._read("metrics.json")

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json, from `check` and `export`."""
        return self._read("summary.json")

    @property
    def history(self) -> "pd.DataFrame":
        """A training run's history.csv: a row per epoch."""
        return self._table("history.csv")

    @property
    def per_image(self) -> "pd.DataFrame":
        """per_image.csv, from `train`, `evaluate` and `score`: a row per image."""
        return self._table("per_image.csv", "file_name", "set", "group")

    @property
    def config(self) -> dict[str, Any]:
        path = existing(self.dir / "config.yaml")
        try:
            config = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError as error:
            raise FileError(path, "is not valid YAML") from error
        if not isinstance(config, dict) or "command" not in config:
            raise FileError(path, "is not the config of a visionkit run")
        return config

    @property
    def finished(self) -> bool:
        return (self.dir / "metrics.json").exists()

    @property
    def checkpoint(self) -> Path:
        return self.dir / "checkpoints" / "last.ckpt"

    def save_config(self, config: dict[str, Any]) -> None:
        save_config(self, config)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only process that trains into this folder. The system frees the lock when its holder dies."""
        try:
            held = FileLock(self.dir / ".lock").acquire(timeout=LOCK_WAIT)
        except Timeout as error:
            raise VisionkitError(f"{self.dir} is still being trained by another process.") from error
        with held:
            yield

    def _repr_html_(self) -> str:
        from visionkit.workflows.display import show_folder

        return show_folder(self.dir)

    def _table(self, name: str, *text_columns: str) -> "pd.DataFrame":
        import pandas as pd  # slow to import, and few commands need it

        return pd.read_csv(existing(self.dir / name), converters=dict.fromkeys(text_columns, str))

    def _read(self, name: str) -> dict[str, Any]:
        return json.loads(existing(self.dir / name).read_bytes())


def refuse_used(output: str | None) -> None:
    """Fail early, and touch nothing, if `output` cannot take new results."""
    if output is None:
        return
    folder = Path(output)
    if folder.exists() and not folder.is_dir():
        raise VisionkitError(f"output={folder} is a file. Give a folder.")
    names = RESULTS if (folder / OUTPUT_MARKER).exists() else (*RESULTS, "config.yaml", "split.json")
    if taken := next((name for name in names if (folder / name).exists()), None):
        resumable = (folder / "checkpoints").exists() or (folder / "sweep.json").exists()
        hint = f", or go on with: visionkit train resume={folder}" if resumable else "."
        raise VisionkitError(f"{folder} already holds a run ({taken}). Choose another output={hint}")


@contextmanager
def claim(config: dict[str, Any]) -> Iterator[Run]:
    """Hold the config's `output`, or else a new folder under runs/, against other commands.

    Call `run.save_config` once the inputs have been checked. A folder that was made here is removed without that.
    """
    refuse_used(config["output"])
    folder = Path(config["output"] or _new_folder(config.get("experiments") or config["command"]))
    try:
        yield Run(folder)
    finally:
        if not config["output"] and not any(folder.iterdir()):
            folder.rmdir()
            if not any(folder.parent.iterdir()):
                folder.parent.rmdir()


def create_run(config: dict[str, Any]) -> Run:
    """Make `output`, or else a new folder under runs/, and save the config in it with its data paths absolute."""
    refuse_used(config["output"])
    folder = Path(config["output"] or _new_folder(config.get("experiments") or config["command"]))
    save_config(Run(folder), config)
    return Run(folder)


def save_config(run: Run, config: dict[str, Any]) -> None:
    paths = [(config, "weights"), (config, "init"), (config, "pretrained"), (config.get("model", {}), "pretrained")]
    for node, key in [*paths, *itertools.product([config.get("dataset", {})], ("root", "labels"))]:
        if isinstance(node.get(key), str):
            node[key] = str(Path(node[key]).absolute())
    write_text(run.dir / OUTPUT_MARKER, "visionkit does not look for data in this folder.\n")
    write_text(run.dir / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _new_folder(name: str) -> Path:
    stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    for attempt in itertools.count(1):
        folder = Path("runs", stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise FileError(folder, f"could not be made: {error.strerror}. Give output=DIR") from error
    return folder
