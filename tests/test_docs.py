"""Each page's commands and Python, in order, in a folder that has the files which the pages speak of."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import cv2
import pytest
import yaml
from helpers import TINY, pickle_official, put, root_of
from safetensors.torch import load_file

import visionkit
from visionkit.config.compose import flatten
from visionkit.media.clips import writing_video
from visionkit.media.images import read_image
from visionkit.media.pixels import size_of
from visionkit.workflows.train import train

HOME = Path(__file__).parents[1]
PAGES = {path.name: path for path in [HOME / "README.md", *sorted((HOME / "docs").glob("*.md"))]}


def blocks(page):
    """The Python blocks, and the `visionkit` lines of the shell blocks."""
    found = []
    for kind, text in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        lines = [shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines() if kind == "sh"]
        found += [text] if kind == "python" else [words[1:] for words in lines if words[:1] == ["visionkit"]]
    return found


def brief(*words):
    """The same training, for one step of a small network, on one device and with one seed."""
    if words[0].startswith("resume="):
        return train(*words, "trainer.max_steps=2")
    kept = [
        word.replace("=0,1,2", "=0")
        for word in words
        if not word.startswith(("minutes", "jobs", "launcher", "hydra/launcher"))
    ]
    narrow = ["model.width=0.05", "model.depth=1"] * ("dataset.root=scans" in words and "init=" not in str(words))
    narrow += ["model.backbone=pvt_v2_b0", "model.local_depths=[1,1,1,1]"] * ("experiments=lfss" in words)
    single = ["trainer.num_nodes=1", "trainer.devices=1", "batch_size=2"]
    return train(*kept, *TINY, *narrow, *single, "trainer.max_steps=1")


def recorded_camera(folder):
    colour, depth = sorted(folder.iterdir(), key=lambda path: "depth" in path.name.lower())
    library = mock.Mock()
    frames = library.align().process()
    frames.get_color_frame().get_data.return_value = read_image(colour)
    frames.get_depth_frame().get_data.return_value = cv2.imread(depth, cv2.IMREAD_UNCHANGED)
    return library


@pytest.fixture
def desk(cli, sacs_run, lfss_run, scans, rgbd, data, reference, monkeypatch, in_process):
    for source, name in ((scans, "scans"), (rgbd, "scenes"), (root_of(sacs_run) / "images/val", "new_scans")):
        shutil.copytree(source, name)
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
    monkeypatch.setattr(visionkit, "train", brief)
    monkeypatch.setitem(sys.modules, "pyrealsense2", recorded_camera(data / "rgbd_as_shipped/kinect"))


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks(page)])
def test_the_page_runs(name, desk, cli, reference):
    if "yolov7-e6e.pt" in str(blocks(PAGES[name])):
        pickle_official("yolov7-e6e.pt", load_file(reference / "yolov7" / "weights.safetensors"))
    names = {}
    for block in blocks(PAGES[name]):
        if isinstance(block, str):
            exec(block, names)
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
        keys = flatten(yaml.safe_load(path.read_bytes())) if path.parent.name not in ("trainer", "launcher") else {}
        depth = 2 if path.parent.name == "model" else 1
        assert {part for key in keys for part in key.split(".")[:depth]} - {"defaults", "_partial_"} <= listed, path


def test_notebooks_are_stored_without_outputs():
    notebooks = [yaml.safe_load(path.read_bytes()) for path in (HOME / "notebooks").glob("*.ipynb")]
    assert notebooks and not any(cell.get("outputs") for own in notebooks for cell in own["cells"])
