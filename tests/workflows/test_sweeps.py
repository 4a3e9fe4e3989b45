import csv
import json
import shutil
import statistics
import threading
from pathlib import Path

import pytest
from helpers import TINY_SACS, put
from lxml import html

import visionkit
from visionkit.config.arguments import Arguments
from visionkit.workflows.runs import create_run
from visionkit.workflows.sweeps import Sweep, plan
from visionkit.workflows.worker import Job

ONE = "trainer.max_epochs=1"


def planned(*words):
    return list(plan(Arguments.parse([*words, "dataset.root=."])).values())


S, M, N, B = "silu", "mish", "nearest", "bicubic"
TABLES = {
    1: [
        *(
            (name, None, N, None, score)
            for name, score in [
                (S, 86.3),
                ("selu", 78.1),
                ("elu", 85.7),
                ("leaky_relu", 85.6),
                (M, 86.0),
                ("relu", 85.6),
            ]
        ),
        (S, M, N, None, 86.6),
    ],
    2: [
        *((S, None, mode, None, score) for mode, score in [(N, 86.3), ("bilinear", 86.5), (B, 86.5)]),
        *((S, M, mode, None, score) for mode, score in [(N, 86.6), ("bilinear", 86.6), (B, 87.2)]),
    ],
    3: [(S, None, N, None, 86.3), (S, None, N, "cifar10", 86.5), (S, None, N, "imagenet", 87.2)],
    4: [
        (S, None, N, None, 86.3),
        (S, M, N, None, 86.6),
        (S, M, B, None, 87.2),
        (S, None, N, "imagenet", 87.2),
        (S, M, B, "imagenet", 89.8),
    ],
}


@pytest.mark.parametrize("table", TABLES)
def test_tables_have_the_papers_rows_at_equal_length(table):
    jobs = planned(f"experiments=sacs_table{table}", "model.width=0.1")
    rows = [
        (
            *map(job["model"].get, ("activation", "exit_activation", "upsampling")),
            job["augmentation"]["autoaugment"],
            round(100 * job["published"]["map50"], 1),
        )
        for job in jobs
    ]
    assert rows == TABLES[table]
    assert {(job["model"]["width"], job["trainer"]["max_epochs"], job["batch_size"]) for job in jobs} == {
        (0.1, 300, 16)
    }
    with pytest.raises(visionkit.VisionkitError, match="equal steps"):
        planned(f"experiments=sacs_table{table}", "minutes=5")


def test_the_ablation_leaves_out_each_part_in_turn():
    jobs = planned("-m", "experiments=lfss_ablation", "seed=range(2)")
    parts = [(True, []), (False, []), *((True, [part]) for part in ("convnext", "csa", "mfe", "sse", "lge"))]
    assert [(job["seed"], job["model"]["position_tables"], job["model"]["without"]) for job in jobs] == [
        (seed, *row) for seed in (0, 1) for row in parts
    ]


def test_users_own_experiments_and_config_folder(cli):
    put(
        Path("experiments/mine.yaml"),
        "defaults: [sacs_lite]\nsize: 96\ngrid: {seed: [3, 4]}\nhydra: {sweeper: {params: {batch_size: '2,4'}}}",
    )
    put(Path("own/model/yolov7_lite.yaml"), "# @package _global_\ndefaults: [yolov7_e6e]\nmodel: {width: 0.3}")
    jobs = planned("experiments=mine", "-cd", "own")
    assert [(job["seed"], job["batch_size"], job["size"], job["model"]["width"]) for job in jobs] == [
        (seed, batch, 96, 0.3) for seed in (3, 4) for batch in (2, 4)
    ]
    assert len(planned("experiments=experiments/mine.yaml", "seed=9")) == 2


def test_a_sweep_survives_a_failed_job_resumes_and_reports(scans, cli):
    axes = "model.activation=silu,nonsense", "trainer.devices=1,2"
    outcome = cli("train", "-m", *TINY_SACS, ONE, f"dataset.root={scans}", *axes, "jobs=2", "output=sweep")
    sweep = Sweep(Path("sweep"))
    assert outcome.code == 1 and outcome.out.count("Unknown activation 'nonsense'") == 2
    assert [run.finished for run in sweep.runs] == [True, True, False, False]
    two_ranks = sweep.runs[1].dir
    assert (
        (two_ranks / "log.txt").read_text().count("epoch   1") == len(list(two_ranks.glob("tensorboard/events*"))) == 1
    )

    stamps = [(run.dir / "model.safetensors").stat().st_mtime_ns for run in sweep.runs[:2]]
    for run in sweep.failed:  # they become a second seed of the first job
        config = (sweep.runs[0].dir / "config.yaml").read_text()
        (run.dir / "config.yaml").write_text(config.replace("\nseed: 0", f"\nseed: {run.dir.name[1]}"))
    assert not visionkit.sweep("resume=sweep").failed
    assert [(run.dir / "model.safetensors").stat().st_mtime_ns for run in sweep.runs[:2]] == stamps
    with Path("sweep/table.csv").open() as file:
        assert [(row["trainer.devices"], row["seeds"]) for row in csv.DictReader(file)] == [("1", "3"), ("2", "1")]


def test_jobs_at_once_get_gpus_of_their_own(scans, cli, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    both, given = threading.Barrier(2), []

    def work(run, environment, log):
        given.append(environment["CUDA_VISIBLE_DEVICES"])
        both.wait(30)

    monkeypatch.setattr("visionkit.workflows.launch._work", work)
    words = f"dataset.root={scans}", "seed=0,1", "trainer.devices=2"
    visionkit.sweep(*words, "jobs=2")
    assert sorted(given) == ["4,5", "6,7"]
    assert "needs 6 GPUs, but there are 4" in cli("train", "-m", *words, "jobs=3").err


def test_the_slurm_launcher_runs_a_job_on_submitits_local_cluster(scans, cli):
    run = visionkit.train(*TINY_SACS, ONE, f"dataset.root={scans}", "launcher=slurm", "launcher.cluster=local")
    assert run.metrics["images"] == 5
    again = Job().checkpoint(str(run.dir))
    assert again.function(*again.args) == 0 and run.metrics["images"] == 5


def copy_of(run, folder, metrics, **changes):
    copy = create_run(run.config | changes | {"output": str(folder)})
    for name in ("details.json", "history.csv"):
        shutil.copy(run.dir / name, folder)
    put(folder / "metrics.json", metrics)
    return copy


def test_report_gives_mean_deviation_best_and_published(sacs_run, cli):
    scores = {"<b>a_1</b>": [0.5, 0.6, 0.85], "=b": [0.7, 0.8, 0.75]}
    for position, (row, values) in enumerate(scores.items()):
        for seed, value in enumerate(values):
            metrics = sacs_run.metrics | {"map50": value, "count_mae": value}
            copy_of(sacs_run, Path(f"all/{position}{seed}"), metrics, row=row, seed=seed, published={"map50": 0.863})
    assert cli("report", "runs=all", "output=out").code == 0
    page = html.fromstring(Path("out/report.html").read_bytes())
    head, first, second = ([cell.text_content() for cell in row] for row in page.xpath("(//table)[1]//tr"))
    assert head == ["row", "split", "images", "seeds", "map50", "map", "count_mae", "published map50"]
    assert (first[0], first[4], first[7], second[4]) == ("<b>a_1</b>", "0.650 ± 0.180", "0.863", "0.750 ± 0.050")
    assert [
        len(page.xpath(f"(//table)[1]//tr/td[{column}]/b[.='{text}']"))
        for column, text in ((5, second[4]), (7, first[6]), (5, first[4]))
    ] == [1, 1, 0]
    with Path("out/table.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (rows[1]["row"], float(rows[0]["map50_std"])) == (
        "'=b",
        pytest.approx(statistics.stdev(scores["<b>a_1</b>"])),
    )
    assert r"\textbf{0.750 $\pm$ 0.050}" in Path("out/table.tex").read_text()
    assert "**0.750 ± 0.050**" in Path("out/table.md").read_text()


def test_report_sets_another_methods_maps_beside_ours(lfss_run, cli):
    root = Path(lfss_run.config["dataset"]["root"])
    copy_of(lfss_run, Path("all/ours"), lfss_run.metrics)
    visionkit.score(f"predictions={root}/val/GT", f"labels={root}", "name=Oracle", "output=all/other")
    page = html.fromstring((visionkit.report("runs=all").dir / "report.html").read_bytes())
    assert page.xpath("//table[@class='grid']/thead//th/text()") == ["image", "truth", "Oracle", "lfss_lite"]
    assert len(page.xpath("//table[@class='grid']//img")) == 6 * 4


def test_published_benchmark_figures_appear_only_at_the_protocols_counts(lfss_run, cli):
    dataset = planned("experiments=lfss", "dataset=rgbd_benchmark")[0]["dataset"]
    sets = {"NLPR": lfss_run.metrics | {"images": 300}, "SSD": lfss_run.metrics | {"images": 79}}
    run = copy_of(lfss_run, Path("all/ours"), {"sets": sets}, dataset=dataset)
    for training, expected in (
        (2185, [("NLPR", "LFSS (published)", "0.934"), ("NLPR", "BBS-Net (published)", "0.93")]),
        (132, []),
    ):
        put(run.dir / "split.json", json.dumps({"train": [""] * training, "val": []}))
        with (visionkit.report("runs=all").dir / "table.csv").open() as file:
            rows = [(row["set"], row["method"], row["s_measure"]) for row in csv.DictReader(file)]
        assert [row for row in rows if "published" in row[1]] == expected
