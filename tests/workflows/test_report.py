import json
import shutil
import statistics
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from helpers import coco, picture, put, read_csv, root_of
from lxml import html
from PIL import Image

import visionkit
from visionkit.config.compose import BUNDLED
from visionkit.workflows.runs import Run

SIZE = (96, 64)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of the time, and one test looks at it."""
    for name in ("results.chart", "comparison.figures.chart", "comparison.figures.write_chart"):
        monkeypatch.setattr(f"visionkit.workflows.{name}", lambda *_: "")
    monkeypatch.setattr("visionkit.workflows.comparison.figures.write_grid", lambda *_: None)


def write_benchmark(sets, methods, count=6):
    """Sets whose images have the same names, and for each method maps that are so many pixels off."""
    for number, name in enumerate(sets):
        for n in range(count):
            mask = cv2.circle(np.zeros(SIZE[::-1], np.uint8), (40, 30), 9 + n + 7 * number, 255, -1)
            put(Path("sets", name, "GT", f"{n}.png"), mask)
            put(Path("sets", name, "RGB", f"{n}.png"), picture([number, n]))
            put(Path("sets", name, "depth", f"{n}.png"), mask // 2 + 9)
            for method, shift in methods.items():
                put(Path("maps", method, name, f"{n}.png"), np.roll(mask, shift, 1))


def table_of(folder):
    return [(row["set"], row["method"], row["seeds"]) for row in read_csv(Path(folder, "table.csv"))]


def copy_of(run, folder, metrics, **changes):
    """A run as the released version wrote it, with no scores per image."""
    copy = Run(folder)
    copy.save_config(run.config | changes | {"output": str(folder)})
    shutil.copy(run.dir / "details.json", folder)
    put(folder / "metrics.json", metrics)
    return copy


def test_a_tree_of_methods_becomes_a_papers_table_and_figures(cli):
    write_benchmark(["NJU2K", "SIP"], {"Good_1": 1, "Fair": 4, "Poor": 12})
    Path("maps/Fair/NJU2K").rename("maps/Fair/NJUD")
    shutil.copytree("maps/Poor/SIP", "maps/Good_1/DES")  # a set that the labels lack
    shutil.rmtree("maps/Poor/NJU2K")
    run = visionkit.score(predictions="maps", labels="sets", output="out")
    assert sorted(table_of("out")) == [("NJU2K", x, "1") for x in ("Fair", "Good_1")] + [
        ("SIP", x, "1") for x in ("Fair", "Good_1", "Poor")
    ]
    assert len(run.per_image) == 30 and "adaptive_e_high" in read_csv("out/table.csv")[0]

    words = "metrics=[mae,s_measure]", "methods=[Poor,Fair,Ours]", "sets=[SIP]", "names={Good_1:Ours}", "images=[3.png]"
    assert cli("report", "runs=out", *words, "output=paper").code == 0
    head, _, poor, fair, ours = Path("paper/table.md").read_text().splitlines()[:5]
    assert head == "| Method | SIP MAE ↓ | SIP S ↑ |"
    assert [(line.split()[1], line.count("*")) for line in (poor, fair, ours)] == [
        ("Poor", 0),
        ("Fair", 4),
        ("Ours", 8),
    ]
    tex = Path("paper/table.tex").read_text()
    assert r"\multicolumn{2}{c}{SIP}" in tex and r"MAE $\downarrow$" in tex and tex.count(r"\underline") == 2
    assert {path.name for path in Path("paper/figures").iterdir()} == {"SIP_grid.pdf", "SIP_grid.png"} | {
        f"SIP_{curve}.{kind}" for curve in ("precision_recall", "f_measure") for kind in ("pdf", "svg", "csv")
    }
    curve = [float(row["F"]) for row in read_csv("paper/figures/SIP_f_measure.csv") if row["method"] == "Poor"]
    assert max(curve) == pytest.approx(Run(Path("out/methods/Poor")).metrics["max_f"])
    page = html.fromstring(Path("paper/report.html").read_bytes())
    assert page.xpath("//table[@class='grid']/thead//th/text()") == ["image", "depth", "truth", "Poor", "Fair", "Ours"]
    assert Image.open("paper/figures/SIP_grid.png").width >= 6 * SIZE[0]
    for wrong in ("metrics=[smeasure]", "methods=[Por]", "sets=[LFSD]", "images=[9.png]", "names={Poor:Fair}"):
        assert cli("report", "runs=out", wrong, "output=refused").code == 1
    assert not Path("refused/config.yaml").exists()


@pytest.mark.parametrize("released", [False, True])
def test_methods_are_no_seeds_and_other_images_are_no_rivals(released, cli, no_figures):
    write_benchmark(["NLPR", "SIP"], {"BBSNet": 1, "D3Net": 5})
    shutil.copytree("sets/SIP", "elsewhere/NLPR")  # as many images, under the same names
    for position, (maps, labels) in enumerate(
        [
            ("BBSNet/NLPR", "sets/NLPR"),
            ("D3Net/NLPR", "sets/NLPR/GT"),
            ("D3Net/NLPR", "sets/NLPR/GT"),
            ("BBSNet/SIP", "elsewhere/NLPR/GT"),
        ]
    ):
        run = visionkit.score(predictions=f"maps/{maps}", labels=labels, output=f"all/{position}")
        if released:
            (run.dir / "statistics.npz").unlink()
            run.save_config(run.config | {"name": Path(maps).name})
    visionkit.report(runs="all", output="out")
    first, second, third = table_of("out")
    assert first[0] == second[0] != third[0]
    assert [row[1:] for row in (first, second)] == [("BBSNet", "1"), ("D3Net", "1")]
    assert Path("out/table.tex").read_text().count(r"\textbf") == 4


def scored_boxes(folder, name, hits, images=range(40)):
    """A run in which the images `hits` have their one sac found."""
    box = {"category_id": 0, "bbox": [0, 0, 20, 20]}
    labels = put(Path(f"{folder}/labels.json"), coco({f"{n}.png": [("sac", 0, 0, 20, 20)] for n in images}, {"sac": 0}))
    found = [{"file_name": f"{n}.png", "score": 0.9 - n / 100, **box} for n in hits]
    found += [{"file_name": f"{n}.png", "score": 0.705, **box, "bbox": [50, 0, 9, 9]} for n in images if n % 7 == 0]
    return visionkit.score(
        predictions=put(Path(f"{folder}/found.json"), found), labels=labels, name=name, output=f"all/{folder}"
    )


def test_a_difference_is_tested_in_pairs_and_against_the_seeds(cli, no_figures):
    scored_boxes("a", "Base", range(20))
    scored_boxes("b", "Steady", range(27))  # better on the same images, by less than the width of an interval
    scored_boxes("c", "Other", range(18, 40))
    for seed, hits in enumerate((21, 33)):
        scored_boxes(f"d{seed}", "Lucky", range(hits))  # the same mean as Steady
    visionkit.report(runs="all", metrics=["recall"], output="out")
    rows = {row["method"]: row for row in read_csv("out/differences.csv") if row["versus"] == "Base"}
    assert {name: row["exceeds_noise"] for name, row in rows.items()} == {
        "Steady": "True",
        "Lucky": "False",
        "Other": "False",
    }
    base, steady = read_csv("out/table.csv")[:2]
    assert float(base["recall_high"]) > float(steady["recall_low"])
    assert float(rows["Steady"]["difference"]) == pytest.approx(7 / 40)


def test_folds_give_a_mean_a_deviation_and_the_scores_of_all_their_images(sacs_run, cli, no_figures):
    hits, folds = [n for n in range(30) if n % 4], [range(5), range(5, 15), range(15, 30)]
    runs = [scored_boxes(f"fold{k}", None, [n for n in hits if n in own], own) for k, own in enumerate(folds)]
    for k, run in enumerate(runs):
        run.save_config(sacs_run.config | {"dataset": sacs_run.config["dataset"] | {"folds": 3, "fold": k}})
    together = scored_boxes("whole", "Whole", hits, range(30)).metrics
    visionkit.report(runs="all", output="out")
    row, whole = read_csv("out/table.csv")
    assert (row["set"], row["folds"], row["images"]) == (whole["set"], "3", "30")
    for key in ("map50", "precision", "count_mae"):
        own = [run.metrics[key] for run in runs]
        expected = [statistics.mean(own), statistics.stdev(own), together[key]]
        assert [float(row[key + end]) for end in ("", "_std", "_pooled")] == pytest.approx(expected)


def test_released_runs_give_mean_deviation_best_and_published(sacs_run, cli, no_figures):
    scores = {"<b>a_1</b>": [0.5, 0.6, 0.85], "=b": [0.7, 0.8, 0.75]}
    for position, (row, values) in enumerate(scores.items()):
        for seed, value in enumerate(values):
            metrics = sacs_run.metrics | {"map50": value, "count_mae": value}
            changes = {"row": row, "seed": seed, "published": {"map50": 0.863}, "logger": {"dir": seed}}
            copy_of(sacs_run, Path(f"all/{position}{seed}"), metrics, **changes)
    assert cli("report", "runs=all", "metrics=[map50,count_mae]", "output=out").code == 0
    page = html.fromstring(Path("out/report.html").read_bytes())
    headings, *rows = ([cell.text_content() for cell in row] for row in page.xpath("(//table)[1]//tr"))
    assert headings[1].endswith("val, per frame") and headings[2] == "Published"
    assert rows == [
        ["Method", "mAP50 ↑", "Count MAE ↓", "mAP50"],
        ["<b>a_1</b>", "0.650 ± 0.180", "0.650 ± 0.180", "0.863"],
        ["=b", "0.750 ± 0.050", "0.750 ± 0.050", "0.863"],
    ]
    assert page.xpath("(//table)[1]//td/b/text()") == ["0.650 ± 0.180", "0.750 ± 0.050"]
    first, second = read_csv("out/table.csv")
    assert (second["row"], float(first["map50_std"])) == ("'=b", pytest.approx(statistics.stdev(scores["<b>a_1</b>"])))
    assert r"=b & \textbf{0.750 $\pm$ 0.050} & \underline{0.750" in Path("out/table.tex").read_text()


def test_another_methods_maps_line_up_with_our_model(lfss_run, cli, no_figures):
    root = root_of(lfss_run)
    visionkit.evaluate(weights=lfss_run.dir, dataset={"root": root}, name="Ours", output="all/ours")
    visionkit.score(predictions=root / "val/GT", labels=root / "val/GT", name="Oracle", output="all/other")
    copy_of(lfss_run, Path("all/released"), lfss_run.metrics)
    page = html.fromstring((visionkit.report(runs="all").dir / "report.html").read_bytes())
    assert page.xpath("//table[@class='grid']/thead//th/text()")[3:] == ["Oracle", "Ours", "lfss_lite"]
    assert len(page.xpath("//table[@class='grid']//img")) == 6 * 6
    assert "Ours cannot be drawn" not in page.text_content()


def test_published_benchmark_figures_appear_only_at_the_protocols_counts(lfss_run, cli, no_figures):
    protocol = yaml.safe_load((BUNDLED / "conf/dataset/rgbd_benchmark.yaml").read_bytes())["published"]
    sets = {"NLPR": lfss_run.metrics | {"images": 300}, "SSD": lfss_run.metrics | {"images": 79}}
    sets = {name: own | {"split": "test"} for name, own in sets.items()}
    run = copy_of(lfss_run, Path("all/ours"), {"sets": sets}, dataset={"root": "sets", "published": protocol})
    for training, expected in (
        (2185, [("NLPR", "LFSS (published)", "0.934"), ("NLPR", "BBS-Net (published)", "0.93")]),
        (132, []),
    ):
        put(run.dir / "split.json", json.dumps({"train": [""] * training, "val": []}))
        rows = read_csv(visionkit.report(runs="all").dir / "table.csv")
        assert [(x["set"], x["method"], x["s_measure"]) for x in rows if "published" in x["method"]] == expected
