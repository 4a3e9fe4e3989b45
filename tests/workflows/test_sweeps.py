import json
import os
import signal
import subprocess
from pathlib import Path

import helpers
import pytest
import yaml
from helpers import COMMAND, TINY_SACS, put, read_csv, wait_for

import visionkit
from visionkit import Sweep
from visionkit.workflows import folders
from visionkit.workflows import jobs as job_module
from visionkit.workflows.launchers import launcher_for, slots_for

ONE = "trainer.max_epochs=1"


def planned(*words):
    return helpers.planned(*words, "dataset.root=.")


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
    assert sweep.table[["model.activation", "trainer.devices"]].to_numpy().tolist()[1:3] == [
        ["silu", 2],
        ["nonsense", 1],
    ]
    assert sweep.table["map50"].notna().tolist() == [True, True, False, False]
    two_ranks = sweep.runs[1].dir
    assert (
        (two_ranks / "log.txt").read_text().count("epoch   1") == len(list(two_ranks.glob("tensorboard/events*"))) == 1
    )

    stamps = [(run.dir / "model.safetensors").stat().st_mtime_ns for run in sweep.runs[:2]]
    for run in sweep.failed:  # they become further seeds of the first job
        config = (sweep.runs[0].dir / "config.yaml").read_text()
        (run.dir / "config.yaml").write_text(config.replace("\nseed: 0", f"\nseed: {run.dir.name[1]}"))
    assert not visionkit.sweep(resume=Path("sweep")).failed
    assert [(run.dir / "model.safetensors").stat().st_mtime_ns for run in sweep.runs[:2]] == stamps
    assert [(row["trainer.devices"], row["seeds"]) for row in read_csv("sweep/table.csv")] == [("1", "3"), ("2", "1")]


def test_keywords_sweep_lists_and_folds_and_every_job_is_checked_first(scans, cli, in_process):
    sweep = visionkit.sweep(
        *TINY_SACS, dataset={"root": scans, "folds": 3}, trainer={"max_steps": 1}, augmentation={"hsv": (0, 0, 0.1)}
    )
    tested = [json.loads((run.dir / "split.json").read_text())["test"] for run in sweep.runs]
    assert sweep.table["dataset.fold"].tolist() == [0, 1, 2] and len({*tested[0], *tested[1], *tested[2]}) == 21
    with pytest.raises(visionkit.VisionkitError, match="size must be"):
        visionkit.sweep(*TINY_SACS[:2], dataset={"root": scans}, size=[64, 8], output="other")
    assert not Path("other").exists()


def test_the_optuna_sweeper_gets_the_monitored_metric_and_maximises_it(rgbd, cli, in_process):
    search = (
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=3",
        "hydra.sweeper.n_jobs=1",
        "hydra.sweeper.sampler.seed=0",
    )
    axes = "optimizer.lr=interval(0.001,0.01)", "model.dynamic=attention,nonsense"
    cli("train", "-m", *helpers.TINY_LFSS, *search, *axes, ONE, f"dataset.root={rgbd}", "hydra.sweep.dir=search")
    sweep, best = Sweep(Path("search")), yaml.safe_load(Path("search/optimization_results.yaml").read_text())
    scores = {run.config["optimizer"]["lr"]: run.history["s_measure"].max() for run in sweep.runs if run.finished}
    assert len(sweep.runs) == 3 and len(sweep.failed) == 3 - len(scores) > 0
    assert best["best_value"] == pytest.approx(scores[best["best_params"]["optimizer.lr"]]) == max(scores.values())


def test_a_job_that_is_still_going_is_left_alone_and_an_extension_is_remembered(scans, cli, in_process, monkeypatch):
    sweep = visionkit.sweep(*TINY_SACS, dataset={"root": scans}, trainer={"max_steps": 1}, seed=[0, 1])
    monkeypatch.setattr(folders, "LOCK_WAIT", 0)
    with folders.locked(sweep.runs[1].dir):
        before = helpers.snapshot(sweep.dir)
        assert "in use by another" in cli("train", f"resume={sweep.dir}", "trainer.max_steps=2").err
        assert helpers.snapshot(sweep.dir) == before

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(job_module, "run_apart", interrupted)
        assert cli("train", f"resume={sweep.dir}", "trainer.max_steps=2").code == 130
    assert [run.history["step"].iloc[-1] for run in visionkit.sweep(resume=sweep.dir).runs] == [2, 2]


def running(word):
    return subprocess.run(["pgrep", "-f", word], capture_output=True, check=False).stdout.split()


@pytest.mark.parametrize("at_once", [[], ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]], ids=["basic", "joblib"])
def test_a_killed_sweep_leaves_no_job_running(scans, tmp_path, at_once):
    words = *TINY_SACS, f"dataset.root={scans}", "seed=0,1,2", "trainer.max_epochs=9999", f"output={tmp_path}"
    with subprocess.Popen([*COMMAND, "train", "-m", *words, *at_once], stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: len(running(f"worker {tmp_path}")) == (2 if at_once else 1))
        os.kill(process.pid, signal.SIGKILL)
    wait_for(lambda: not running(f"worker {tmp_path}"), 60)
    assert len(Sweep(tmp_path).failed) == 3 and not (tmp_path / "02_seed=2/log.txt").exists()


def test_jobs_at_once_get_gpus_of_their_own(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    (config,) = planned("experiments=sacs_lite", "trainer.devices=2", "jobs=2")
    job = job_module.Job(tmp_path, None, slots_for(launcher_for(config, None), [config] * 3), None)
    with job._slot() as first, job._slot() as second:
        assert (first["CUDA_VISIBLE_DEVICES"], second["CUDA_VISIBLE_DEVICES"]) == ("4,5", "6,7")
    with pytest.raises(visionkit.VisionkitError, match="needs 6 GPUs, but there are 4"):
        slots_for(launcher_for(config | {"jobs": 3}, None), [config] * 3)


@pytest.mark.parametrize(
    "words", [("launcher=slurm", "launcher.cluster=local"), ("-m", "hydra/launcher=submitit_local")]
)
def test_submitits_local_cluster_runs_a_job(scans, cli, words):
    run = visionkit.train(*TINY_SACS, ONE, f"dataset.root={scans}", *words)
    assert (run.runs[0] if "-m" in words else run).metrics["images"] == 5


@pytest.mark.parametrize(
    ("words", "gpus", "cpus"),
    [
        ((), None, 9),
        (("launcher.gpus_per_node=3", "workers=4"), 3, 5),
        (("trainer.devices=4", "trainer.num_nodes=2"), 4, 9),
        (("trainer.devices=2", "trainer.accelerator=cpu", "launcher.cpus_per_task=3"), None, 3),
    ],
)
def test_what_slurm_is_asked_for_from_inside_an_allocation(scans, cli, monkeypatch, words, gpus, cpus):
    stand_in = f'#!/bin/sh\ncat "$1" > {Path.cwd()}/script\nenv > {Path.cwd()}/variables\necho no room >&2\nexit 1\n'
    for name in ("sbatch", "srun"):
        put(Path("bin", name), stand_in).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd() / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1")
    outcome = cli("train", "-m", f"dataset.root={scans}", "seed=0,1", "launcher=slurm", *words)
    assert outcome.code == 1 and "no room" in outcome.err
    script = Path("script").read_text()
    assert [line for line in script.splitlines() if "gpus" in line] == (
        [f"#SBATCH --gpus-per-node={gpus}"] if gpus else []
    )
    assert script.count(f"--cpus-per-task={cpus}") == 2
    assert "SLURM_" not in Path("variables").read_text() and os.environ["SLURM_MEM_PER_CPU"] == "1"
