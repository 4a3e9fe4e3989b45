"""An output folder, as it shows itself in a notebook."""

import csv
import json
from itertools import islice
from pathlib import Path
from typing import Any

from visionkit.media.images import read_image
from visionkit.reports.pages import Section, chart, embed, render

ROWS, PICTURES = 20, 6


def show_folder(folder: Path) -> str:
    """Whichever of these the command left: scores, learning curves, tables and pictures."""
    sections = [Section(notes=[str(folder)])]
    for path in (path for name in ("metrics.json", "summary.json") if (path := folder / name).exists()):
        content = json.loads(path.read_bytes())
        sets = [{"set": name, **own} for name, own in content.get("sets", {}).items()] or [content]
        sections.append(Section(table=[*map(_plain, sets)]))
        sections.append(Section(table=content.get("problems", content.get("scores", []))[:ROWS]))
    if history := _rows(folder / "history.csv", None):
        keys = [key for key in ("loss", "map50", "s_measure") if key in history[0]]
        points = {key: [(float(row["step"]), float(row[key])) for row in history if row[key]] for key in keys}
        lines: dict[str, Any] = {key: tuple(zip(*own, strict=True)) for key, own in points.items() if own}
        sections.append(Section(charts=[chart(key, "step", "", {"": [line]}) for key, line in lines.items()]))
    sections.append(Section(table=_rows(folder / "groups.csv", ROWS)))
    if (folder / "table.csv").exists():
        import pandas as pd  # slow to import

        table = pd.read_csv(folder / "table.csv", nrows=ROWS).filter(regex="(?<!_std)(?<!_low)(?<!_high)$")
        table = table.dropna(axis=1, how="all").fillna("")
        sections.append(Section(table=[{str(key): x for key, x in row.items()} for row in table.to_dict("records")]))
    if (folder / "samples.png").exists():
        sections.append(Section(sheet=embed(read_image(folder / "samples.png"), 1200)))
    pictures = sorted((folder / "pictures").rglob("*.jpg"))[:PICTURES]
    return render([*sections, Section(pictures=[(path.name, embed(read_image(path), 592)) for path in pictures])])


def _plain(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if not isinstance(value, list | dict)}


def _rows(path: Path, most: int | None) -> list[dict[str, str]]:
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return list(islice(csv.DictReader(file), most))
