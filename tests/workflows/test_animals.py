"""From a folder of clips to the vet's report, and its score against the farm's records."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import put, read_csv
from playwright.sync_api import sync_playwright

import visionkit
from visionkit.detection.phantom import Phantom
from visionkit.media.clips import writing_video

MARKUP = "sow4 <b>&#1"


@pytest.fixture(scope="module")
def sweep():
    return [np.dstack([frame] * 3) for frame in Phantom(3, sacs=6, heading=0, route=(0, 1, 0.7), speed=1.8)]


@pytest.fixture(scope="module")
def farm(sacs_run, sweep, tmp_path_factory):
    clips, empty = tmp_path_factory.mktemp("clips"), Phantom(1, sacs=0, route=(0, 0.1))
    for name, frames in {
        "sow1/left.mp4": sweep,
        "sow1/right.mp4": sweep[:8],
        "sow2/a.mp4": [np.dstack([frame] * 3) for frame in empty],
        f"{MARKUP}/a.mp4": [sweep[0] * 0] * 4,
    }.items():
        with writing_video(clips / name, 25, (256, 224)) as add:
            for frame in frames:
                add(frame)
    put(clips / "sow1/notes.pdf", "%PDF")
    settings = {"group": "^(.*)/", "total": "sum", "mm_per_pixel": 0.5}
    return visionkit.predict(weights=sacs_run.dir, source=clips, output=clips.parent / "farm", **settings).dir


def test_the_tables_agree_on_each_animal(farm):
    groups, clips, tracks = (read_csv(farm / f"{name}.csv") for name in ("groups", "clips", "tracks"))
    assert [row["verdict"] for row in groups] == ["positive", "negative", "unusable"]
    assert int(clips[0]["count"]) < int(clips[0]["total"]) == 6
    assert int(groups[0]["total"]) == int(clips[0]["total"]) + int(clips[1]["total"]) == len(tracks)
    for row in tracks:
        assert int(row["first_frame"]) <= int(row["best_frame"]) <= int(row["last_frame"])
        assert float(row["width_mm"]) == pytest.approx(float(row["width_px"]) / 2, abs=0.01)


def test_a_stream_numbers_its_sacs_live(sacs_run, lfss_run, sweep):
    results = list(visionkit.load(sacs_run.dir).stream(iter(sweep), track=True))
    assert all(len(result.ids) == result.count for result in results)
    assert {own for result in results for own in result.ids} - {-1} == set(range(1, 7)) and results[-1].total == 6
    with pytest.raises(visionkit.VisionkitError, match="track=True"):
        visionkit.load(lfss_run.dir).stream(sweep, track=True)


def test_an_animal_with_a_clip_that_cannot_be_read_is_not_negative(sacs_run, farm, cli):
    shutil.copytree(Path(visionkit.Run(farm).config["source"], "sow2"), "clips/sow2")
    put(Path("clips/sow2/b.mp4"), Path("clips/sow2/a.mp4").read_bytes()[:900])
    assert cli("predict", f"weights={sacs_run.dir}", "source=clips", "group=folder", "output=out").code == 1
    assert [row["verdict"] for row in read_csv("out/groups.csv")] == ["unsure"]


def test_a_partial_total_is_marked_and_left_out_of_the_count_error(sacs_run, farm, cli):
    whole = Path(visionkit.Run(farm).config["source"], "sow1/left.mp4").read_bytes()
    for name, content in {"sow1/a": whole, "sow2/a": whole, "sow2/b": whole[:900], "sow3/a": whole[:900]}.items():
        put(Path(f"clips/{name}.mp4"), content)
    cli("predict", f"weights={sacs_run.dir}", "source=clips", "group=folder", "output=out")
    assert [row["verdict"] for row in read_csv("out/groups.csv")] == ["positive", "positive", "unusable"]
    page = Path("out/report.html").read_text()
    assert page.index(">sow3<") < page.index(">sow2<") < page.index("total may be too low") < page.index(">sow1<")
    put(Path("records.csv"), "sow,piglets\n1,7\n2,9\n3,9\n")
    assert "“piglets” as litter" in cli("score", "predictions=out", "labels=records.csv", "output=scored").out
    metrics = visionkit.Run("scored").metrics
    assert (metrics["litters"], metrics["count_bias"], metrics["sensitivity_all"]) == (1, -1, 2 / 3)


def test_the_report_plays_in_a_browser_without_its_folder(farm, tmp_path):
    alone = Path(shutil.copy(farm / "report.html", tmp_path))
    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(alone.as_uri())
        assert page.locator(".animal button").all_inner_texts()[0] == MARKUP and page.locator(".animal").count() == 3
        assert all(
            words in page.inner_text("body") for words in ("not a validated diagnosis", "threshold", "notes.pdf")
        )
        page.get_by_role("button", name="sow1").click()
        video = page.locator("video:visible").first.element_handle()
        page.wait_for_function("video => video.currentTime > 0.1 && video.videoWidth == 256", arg=video)
        page.locator(".objects button:visible").nth(3).click()
        best = int(read_csv(farm / "tracks.csv")[3]["best_frame"])
        assert video.evaluate("video => Math.floor(video.currentTime * 25)") == best
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not errors
