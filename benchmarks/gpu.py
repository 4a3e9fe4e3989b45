"""Check the CUDA path and time it: training in mixed precision, agreement with the CPU, prediction with the full
networks, how busy training keeps the GPU, and what compile=true gains.

python benchmarks/gpu.py [CHECK ...] [--boxes DIR] [--rgbd DIR] [--seconds N] [--rehearse]

Training is timed on the two datasets, which are synthetic by default. Nothing is downloaded. Each check is a process
of its own. They start and compile side by side, and are timed one at a time. --rehearse runs the same code on a CPU
with small networks, which shows only that the script works.
"""

import argparse
import copy
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import lightning
import torch
from filelock import FileLock
from material import FULL, build, labelled, training_modules

import visionkit
from visionkit.blocks.upsample import bicubic_by_products
from visionkit.runtime.torch_engine import TorchEngine
from visionkit.tasks import get_task
from visionkit.training.hardware import best_precision

REHEARSE = "--rehearse" in sys.argv
DEVICE = "cpu" if REHEARSE else "cuda"
EXPERIMENTS = {"E6E": ("experiments=sacs",), "LFSS": FULL["LFSS"], "sacs_lite": ("experiments=sacs_lite",)}
SMALL = {
    "E6E": ("model.width=0.05", "model.depth=1", "size=64"),
    "LFSS": ("model.backbone=pvt_v2_b0", "model.local_depths=[1,1,1,1]", "model.width=8", "size=64"),
    "sacs_lite": ("size=64",),
}
WARM_STEPS, SETTLING, TIMED = (1, 0, 0.1) if REHEARSE else (6, 2, 5)  # steps, and then seconds


def turn(options: argparse.Namespace) -> FileLock:
    return FileLock(Path(options.scratch, "turn"))


def milliseconds(work: Callable[[], object]) -> float:
    for _ in range(0 if REHEARSE else 3):
        work()
    torch.get_device_module(DEVICE).synchronize()
    start, repeats = time.perf_counter(), 0
    while not repeats or time.perf_counter() - start < TIMED / 10:
        work()
        torch.get_device_module(DEVICE).synchronize()
        repeats += 1
    return round(1000 * (time.perf_counter() - start) / repeats, 2)


def learns(options: argparse.Namespace, task: str) -> dict[str, Any]:
    """The lite model learns in mixed precision, and then scores and predicts alike on both devices."""
    root, metric = labelled(Path(options.scratch, task), task), get_task(task).table_metrics[0]
    data, length = f"dataset.root={root}", "trainer.max_steps=1" if REHEARSE else "trainer.max_epochs=30"
    settings = "pretrained=false", "size=128", length, "trainer.check_val_every_n_epoch=10", "workers=1"
    run = visionkit.train(data, *settings, f"trainer.accelerator={DEVICE}", output=root.with_name("run"))
    ways = {"cpu": ("cpu", "float32"), "gpu": (DEVICE, "float32"), "bfloat16": (DEVICE, "bfloat16")}
    scores = {
        way: visionkit.evaluate(
            *(f"weights={run.dir}", data, f"trainer.accelerator={device}", f"precision={precision}", "workers=0"),
            split="val" if REHEARSE else "train",
            output=root.with_name(way),
        ).metrics[metric]
        for way, (device, precision) in ways.items()
    }
    pictures = sorted((root / ("images/train" if task == "detection" else "train/RGB")).iterdir())[:4]
    cpu, gpu = (visionkit.load(run.dir, device) for device in ("cpu", DEVICE))
    with ThreadPoolExecutor(2) as threads:
        pairs = zip(*(threads.map(partial(x.predict, depth="none"), pictures * 2) for x in (cpu, gpu)), strict=True)
        field = "boxes" if task == "detection" else "map"
        apart = max(float(abs(getattr(a, field) - getattr(b, field)).max(initial=0)) for a, b in pairs)
    return {metric: scores, f"largest difference in {field}": apart}


def inference(options: argparse.Namespace, name: str) -> dict[str, Any]:
    """Images a second on ready tensors. The baseline is the network as constructed, eager, in float16."""
    config, plain, pipeline = build(*FULL[name], *(SMALL[name] if REHEARSE else ()))
    results: dict[str, Any] = {}
    with turn(options), torch.no_grad():
        plain.eval().to(DEVICE)
        engines = {
            f"{precision}{', graphs' if graphs else ''}": TorchEngine(
                copy.deepcopy(plain), precision, DEVICE, graphs=graphs
            )
            for precision in ("float32", "bfloat16")
            for graphs in (False, True)
        }
        for batch in (1,) if REHEARSE else (1, 8):
            side = config["size"]
            inputs = [torch.rand(batch, x.shape[1], side, side, device=DEVICE) for x in pipeline.example()]
            own = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
            works = {"baseline": torch.autocast(DEVICE)(partial(plain.infer, *inputs))}
            works |= {label: partial(engine.infer, *own) for label, engine in engines.items()}
            results[f"batch {batch}"] = {label: round(1000 * batch / milliseconds(x)) for label, x in works.items()}
            other = [torch.rand_like(x) for x in own]
            with ThreadPoolExecutor(1) as thread:
                replayed = thread.submit(engines["float32, graphs"].infer, *other).result()
            torch.testing.assert_close(replayed, engines["float32"].infer(*other), atol=1e-3, rtol=1e-3)
    return results


def bicubic(options: argparse.Namespace) -> dict[str, Any]:
    """Milliseconds for the forward and backward pass of E6E's largest upsampling."""
    x = torch.rand(16, 160, 40, 40, device=DEVICE).contiguous(memory_format=torch.channels_last).requires_grad_()
    ways = {"torch": torch.nn.Upsample(scale_factor=2, mode="bicubic"), "ours": bicubic_by_products}
    with turn(options):
        torch.testing.assert_close(ways["ours"](x), ways["torch"](x))
        return {name: milliseconds(lambda way=way: way(x).sum().backward()) for name, way in ways.items()}


class Timing(lightning.Callback):
    """Times the steps after the first few, and once the batches that the loaders had in store are used up."""

    def __init__(self, wait_for_turn: Callable[[], object]) -> None:
        self.wait_for_turn, self.began, self.steps, self.results = wait_for_turn, time.monotonic(), 0, {}
        self.ends: list[float] = []

    def on_train_batch_end(self, trainer: Any, module: Any, output: Any, batch: Any, _: int) -> None:
        self.steps += 1
        if self.steps == WARM_STEPS:
            self.results["seconds to start"] = round(time.monotonic() - self.began)
            self.wait_for_turn()
            query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-lms", "100"]
            self.watcher = subprocess.Popen(["echo", "0"] if REHEARSE else query, stdout=subprocess.PIPE)
            self.start = time.monotonic() + SETTLING
        elif self.steps > WARM_STEPS and not trainer.should_stop and (now := time.monotonic()) > self.start:
            self.ends.append(now)
            if now > self.start + TIMED and len(self.ends) > 1:
                self.watcher.terminate()
                busy = [int(x) for x in self.watcher.communicate()[0].split()]
                speed = len(batch[0]) * (len(self.ends) - 1) / (now - self.ends[0])
                self.results |= {"images a second": round(speed, 1), "loss": round(float(output["loss"].detach()), 2)}
                self.results["busy %"] = round(statistics.mean(busy[len(busy) // 3 :]))
                trainer.should_stop = True


def training(options: argparse.Namespace, name: str, *settings: str) -> dict[str, Any]:
    """The experiment's own module, data and augmentation, without validation."""
    task, root = ("saliency", options.rgbd) if name == "LFSS" else ("detection", options.boxes)
    root = root or labelled(Path(tempfile.mkdtemp(dir=options.scratch)), task)
    words = *EXPERIMENTS[name], *(SMALL[name] if REHEARSE else settings), f"dataset.root={root}", "pretrained=false"
    config, module, data = training_modules(*words)
    with ExitStack() as held:
        if not config["compile"]:  # only one at a time holds the memory of a step
            held.enter_context(turn(options))
        timing = Timing(lambda: config["compile"] and held.enter_context(turn(options)))
        lightning.Trainer(
            accelerator=DEVICE,
            devices=1,
            precision=best_precision(module.network, DEVICE),
            accumulate_grad_batches=(config["nominal_batch_size"] or 0) // config["batch_size"] or 1,
            max_epochs=1000,
            limit_val_batches=0,
            callbacks=[timing],
            **dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False),
        ).fit(module, data)
    return timing.results


CHECKS: dict[str, tuple[Any, ...]] = {
    "learns_detection": (learns, "detection"),
    "learns_saliency": (learns, "saliency"),
    "bicubic": (bicubic,),
    **{f"predict_{name}": (inference, name) for name in FULL},
    **{f"train_{name}": (training, name) for name in EXPERIMENTS},
    "train_LFSS_16": (training, "LFSS", "batch_size=16"),
    **{f"compile_{name}": (training, name, "compile=true") for name in EXPERIMENTS},
}


def run_apart(name: str, options: argparse.Namespace, deadline: float) -> bool:
    command = [sys.executable, __file__, name, "--inside", f"--scratch={options.scratch}"]
    command += [f"--{key}={folder}" for key in ("boxes", "rgbd") if (folder := getattr(options, key))]
    with tempfile.TemporaryFile("w+") as log:
        try:
            code = subprocess.run(command, stdout=log, stderr=log, timeout=deadline - time.monotonic()).returncode
        except subprocess.TimeoutExpired:
            print(name, "ran out of time", flush=True)
            return False
        log.seek(0)
        lines = log.read().splitlines()
    print(
        *([f"{name} failed:", *lines[-25:]] if code else [x for x in lines if x.startswith(name)]), sep="\n", flush=True
    )
    return not code


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--boxes", help="a detection dataset")
    parser.add_argument("--rgbd", help="a saliency dataset")
    parser.add_argument("--seconds", type=int, default=900, help="after which the checks that are left fail")
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if not REHEARSE and not torch.cuda.is_available():
        sys.exit("There is no CUDA GPU here.")
    names = options.checks or list(CHECKS)
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = options.scratch or scratch
        if options.inside or REHEARSE:
            for name in names:
                check, *arguments = CHECKS[name]
                print(f"\n{name}", json.dumps(check(options, *arguments)), flush=True)
            return 0
        print(torch.cuda.get_device_name(), f"with torch {torch.__version__}", flush=True)
        run = partial(run_apart, options=options, deadline=time.monotonic() + options.seconds)
        with ThreadPoolExecutor(len(names)) as pool:
            with turn(options):  # nothing is timed while the models learn
                passed = {name: pool.submit(run, name) for name in names}
                for name in filter(lambda name: name.startswith("learns"), names):
                    passed[name].result()
            return int(not all(own.result() for own in passed.values()))


if __name__ == "__main__":
    sys.exit(main())
