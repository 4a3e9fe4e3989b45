"""Each page's commands and Python, in order, in a folder that has the files which the pages speak of."""

import re
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import cv2
import pytest
import yaml
from helpers import TINY, official_state, pickle_official, put, root_of
from lightning import Trainer

from visionkit.config.arguments import Arguments
from visionkit.config.keys import flatten
from visionkit.detection import YOLOv7, synthetic
from visionkit.media.clips import writing_video
from visionkit.media.images import read_image
from visionkit.media.pixels import size_of
from visionkit.workflows.train import _train as real_train

HOME = Path(__file__).parents[1]
PAGES = {path.name: path for path in [HOME / "README.md", *sorted((HOME / "docs").glob("*.md"))]}


def blocks(page):
    """The Python blocks with any file name that they have, and the `visionkit` lines of the shell blocks."""
    found = []
    for kind, title, text in re.findall(
        r'```(sh|python)(?: title="(.*?)")?\n(.*?)```', page.read_text("utf-8"), re.DOTALL
    ):
        lines = [shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines() if kind == "sh"]
        found += [(title, text)] if kind == "python" else [words[1:] for words in lines if words[:1] == ["visionkit"]]
    return found


def brief(arguments):
    """The same training, for one step of a small network, on one device and with one seed."""
    if "resume" in arguments.keys:
        return real_train(arguments.with_values({"trainer.max_steps": "2"}))
    left_out = "minutes", "jobs", "launcher", "hydra/launcher", "trainer."
    values = {key: text for key, text in arguments.values.items() if not key.startswith(left_out)}
    words = [*TINY, "batch_size=2", "trainer.max_steps=1"]
    for key, fewer in {"seed": "0", "hydra.sweeper.n_trials": "1", "dataset.folds": "2"}.items():
        if key in values:
            values[key] = fewer
    if "init" not in values and "scans" in values["dataset.root"]:
        words += ["model.width=0.05", "model.depth=1"]
    if values.get("experiments") == "sacs_table4":  # at 64 px, its last level's batch norms would see two values
        words += ["size=128"]
    if values.get("experiments") == "lfss":
        words += ["model.backbone=pvt_v2_b0", "model.local_depths=[1,1,1,1]"]
    return real_train(replace(arguments, values=values | Arguments.parse(words).values))


def recorded_camera(scenes):
    library = mock.Mock()
    frames = library.align().process()
    frames.get_color_frame().get_data.return_value = read_image(min((scenes / "val/RGB").iterdir()))
    frames.get_depth_frame().get_data.return_value = cv2.imread(min((scenes / "val/depth").iterdir()), -1)
    return library


@pytest.fixture
def desk(cli, sacs_run, lfss_run, scans, rgbd, monkeypatch, in_process):
    for source, name in ((scans, "scans"), (rgbd, "scenes"), (root_of(sacs_run) / "images/val", "new_scans")):
        shutil.copytree(source, name)
    synthetic.generate(Path("corrected"), {"train": 3}, seed=9)
    shutil.copytree(rgbd / "train", "benchmarks/NJU2K/train")
    shutil.copytree(rgbd / "val", "benchmarks/SIP")
    shutil.copytree(rgbd / "val/GT", "other_method/maps")
    for method in ("BBSNet", "D3Net"):
        shutil.copytree(rgbd / "val/GT", f"rivals/{method}/SIP")
    shutil.copytree(sacs_run.dir, "runs/first")
    shutil.copytree(lfss_run.dir, "runs/scenes")
    frame = read_image(min(Path("new_scans").iterdir()))
    put(Path("sow12.bmp"), frame)
    with writing_video(Path("clips/sow12.mp4"), 25, size_of(frame)) as add:
        add(frame)
    put(Path("records.csv"), "animal,pregnant,litter size\nsow12,yes,3\n")
    put(Path("photos/a.jpg"), min((rgbd / "val/RGB").iterdir()).read_bytes())
    put(Path("photos/depth/a.png"), min((rgbd / "val/depth").iterdir()).read_bytes())
    monkeypatch.setattr("visionkit.workflows.train._train", brief)
    monkeypatch.setattr(
        "lightning.Trainer", lambda **given: Trainer(**given | {"max_epochs": 1, "limit_train_batches": 1})
    )
    monkeypatch.setitem(sys.modules, "pyrealsense2", recorded_camera(rgbd))
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks(page)])
def test_the_page_runs(name, desk, cli):
    if "yolov7-e6e.pt" in str(blocks(PAGES[name])):
        pickle_official("yolov7-e6e.pt", official_state(YOLOv7(3, width=0.05)))
    names = {}
    for block in blocks(PAGES[name]):
        if isinstance(block, tuple):
            title, text = block
            put(Path(title), text) if title else exec(text, names)
            sys.path_importer_cache.clear()
            continue
        for made in {"output=runs/first", "output=runs/scenes"}.intersection(block):
            shutil.rmtree(made.removeprefix("output="))
        outcome = cli(*block)
        assert outcome.code == 0, (block, outcome.err)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", PAGES[name].read_text(encoding="utf-8")):
        path = PAGES[name].parent / (target or name)
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_reference_names_every_setting():
    manual = " ".join(page.read_text(encoding="utf-8") for page in PAGES.values())
    listed = set(re.findall(r"[\w]+", " ".join(re.findall(r"`(.*?)`", manual))))
    for path in (HOME / "conf").rglob("*.yaml"):
        content = yaml.safe_load(path.read_bytes()) or {}
        stock = path.parent.name in ("trainer", "callbacks", "logger") or "lr_scheduler" in str(content)
        keys = {} if stock or path.name == "job.yaml" else flatten(content)
        depth = 2 if path.parent.name == "model" else 1
        assert {part for key in keys for part in key.split(".")[:depth]} - {"defaults", "_partial_"} <= listed, path


def test_notebooks_are_stored_without_outputs():
    notebooks = [yaml.safe_load(path.read_bytes()) for path in (HOME / "notebooks").glob("*.ipynb")]
    assert notebooks and not any(cell.get("outputs") for own in notebooks for cell in own["cells"])
