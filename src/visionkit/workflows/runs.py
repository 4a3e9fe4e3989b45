"""What a command leaves in its output folder."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from visionkit.config.keys import Config, get_key, set_key
from visionkit.config.upgrade import upgrade
from visionkit.errors import FileError
from visionkit.media.files import OUTPUT_MARKER, existing, write_text
from visionkit.workflows.display import show_folder
from visionkit.workflows.ranks import ERROR_FILE

if TYPE_CHECKING:
    import pandas as pd

MARKER_TEXT = "visionkit does not look for data among its own outputs: the entries listed below, or else all here.\n"
_PATHS = ("weights", "init", "pretrained", "model.pretrained", "dataset.root", "dataset.labels")


@dataclass(frozen=True)
class Run:
    """A command's output folder."""

    dir: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "dir", Path(self.dir))  # as text too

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
    def config(self) -> Config:
        """The resolved config, from config.yaml."""
        path = existing(self.dir / "config.yaml")
        try:
            config = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError as error:
            raise FileError(path, "is not valid YAML") from error
        if not isinstance(config, dict) or "command" not in config:
            raise FileError(path, "is not the config of a visionkit run")
        return upgrade(config)

    @property
    def finished(self) -> bool:
        """Whether the run has its final scores."""
        return (self.dir / "metrics.json").exists()

    @property
    def error(self) -> str | None:
        """Why the run's last process failed, if it said so."""
        path = self.dir / ERROR_FILE
        return path.read_text(encoding="utf-8").strip() if path.exists() else None

    @property
    def checkpoint(self) -> Path:
        """The Lightning checkpoint of the last validated epoch."""
        return self.dir / "checkpoints" / "last.ckpt"

    def save_config(self, config: Config) -> None:
        """Mark the folder as ours, and write config.yaml with its input paths absolute."""
        if not (self.dir / OUTPUT_MARKER).exists():
            write_text(self.dir / OUTPUT_MARKER, MARKER_TEXT)
        make_absolute(config)
        write_text(self.dir / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def _repr_html_(self) -> str:
        return show_folder(self.dir)

    def _table(self, name: str, *text_columns: str) -> "pd.DataFrame":
        import pandas as pd  # slow to import, and few commands need it

        return pd.read_csv(existing(self.dir / name), converters=dict.fromkeys(text_columns, str))

    def _read(self, name: str) -> dict[str, Any]:
        return json.loads(existing(self.dir / name).read_bytes())


@dataclass(frozen=True)
class Sweep(Run):
    """A folder of runs."""

    @property
    def runs(self) -> list[Run]:
        """A run for each job. A search has those that it has started."""
        started = sorted(self.dir.rglob("config.yaml"), key=lambda path: (len(str(path)), path))
        names = self._read("sweep.json")["jobs"]
        folders = [self.dir / name for name in names] or [path.parent for path in started if path.parent != self.dir]
        return [Run(folder) for folder in folders if (folder / OUTPUT_MARKER).exists()]

    @property
    def failed(self) -> list[Run]:
        """The runs that have not finished."""
        return [run for run in self.runs if run.error or not run.finished]

    @property
    def table(self) -> "pd.DataFrame":
        """A row per run: its folder's name, the settings that varied, and its scores."""
        import pandas as pd

        runs = self.runs
        settings = pd.json_normalize([run.config for run in runs]).drop(columns="output")
        varied = settings.loc[:, settings.map(repr).nunique() > 1]
        scores = pd.json_normalize([run.metrics if run.finished else {} for run in runs]).filter(
            regex="^(?!.*intervals)"
        )
        names = pd.DataFrame({"run": [str(run.dir.relative_to(self.dir)) for run in runs]})
        return pd.concat([names, pd.DataFrame(varied), scores], axis=1)


def make_absolute(config: Config, start: str | Path = ".") -> None:
    """Make the config's input paths absolute, taking relative ones from `start`."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(absolute, value)]
        return os.fspath(Path(start, value).absolute()) if isinstance(value, str) else value

    for key in _PATHS:
        if get_key(config, key):
            set_key(config, key, absolute(get_key(config, key)))
