"""Check the CUDA path and time it: training in mixed precision, agreement with the CPU, no waiting in the loss, and
the full networks against eager half precision.

python benchmarks/gpu.py [--rehearse]

It downloads nothing. Each check is a process of its own, and whatever has not ended after 8 minutes counts as failed.
--rehearse runs the same code on a CPU with small networks, which shows only that the script works.
"""

import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from material import FULL, build, labelled
from networks import example_batch

import visionkit
from visionkit.config.compose import instantiate
from visionkit.runtime.engines import TorchEngine
from visionkit.tasks import get_task

REHEARSE = "--rehearse" in sys.argv
DEVICE, HALF = ("cpu", torch.bfloat16) if REHEARSE else ("cuda", torch.float16)
SMALL = {
    "E6E": ("model.width=0.05", "model.depth=1", "size=64"),
    "LFSS": ("model.backbone=pvt_v2_b0", "model.local_depths=[1,1,1,1]", "model.width=8", "size=64"),
}
SECONDS = 480


def seconds_each(work: Callable[[], object]) -> float:
    repeats = 1 if REHEARSE else 30
    for rounds in (1 if REHEARSE else 4, repeats):  # the first warms up and compiles
        torch.get_device_module(DEVICE).synchronize()
        start = time.perf_counter()
        for _ in range(rounds):
            work()
    torch.get_device_module(DEVICE).synchronize()
    return (time.perf_counter() - start) / repeats


def in_turn(scratch: str, *works: Callable[[], object]) -> list[float]:
    """The four timed checks compile side by side. When all have, they are timed one at a time."""
    for work in works:
        work()
    Path(scratch, f"ready_{os.getpid()}").touch()
    give_up = Path(scratch, "started").stat().st_mtime + SECONDS - 90
    while not REHEARSE and len([*Path(scratch).glob("ready_*")]) < 4 and time.time() < give_up:
        time.sleep(1)
    with FileLock(f"{scratch}/timing"):
        return [seconds_each(work) for work in works]


def learns(task: str, scratch: str) -> dict[str, object]:
    """The lite model learns in mixed precision, and then scores alike on both devices and in reduced precision."""
    data, metric = f"dataset.root={labelled(Path(scratch), task)}", get_task(task).table_metrics[0]
    length = "trainer.max_steps=1" if REHEARSE else "trainer.max_epochs=40"
    run = visionkit.train(
        data, "pretrained=false", "size=128", length, f"trainer.accelerator={DEVICE}", f"output={scratch}/{task}_run"
    )
    ways = {"cpu": ("cpu", "float32"), "gpu": (DEVICE, "float32"), "reduced": (DEVICE, "auto")}
    scores = {
        way: visionkit.evaluate(
            *(f"weights={run.dir}", data, "split=train", f"trainer.accelerator={device}", f"precision={precision}"),
            f"output={run.dir}/{way}",
        ).metrics[metric]
        for way, (device, precision) in ways.items()
    }
    return {
        "passed": scores["cpu"] > 0.6 and max(abs(x - scores["cpu"]) for x in scores.values()) <= 0.003,
        metric: scores,
    }


def both_ways(name: str, training: bool) -> tuple[Any, ...]:
    """The config and targets, then the network and its inputs twice: as constructed, and channels-last."""
    config, network, _ = build(*FULL[name], *SMALL[name] * REHEARSE)
    batch = 1 if not training else 2 if REHEARSE else min(config["batch_size"], 8)
    inputs, targets = example_batch(config["task"], batch, config["size"], DEVICE)
    network.train(training).to(DEVICE)
    layout = {"memory_format": torch.channels_last}
    return config, targets, network, inputs, copy.deepcopy(network).to(**layout), [x.to(**layout) for x in inputs]


def inference(name: str, scratch: str) -> dict[str, object]:
    _, _, plain, inputs, network, own_inputs = both_ways(name, training=False)
    engine = TorchEngine(network, "auto", DEVICE, compiled=not REHEARSE)
    half = torch.no_grad()(torch.autocast(DEVICE, HALF)(lambda: plain(*inputs)))
    eager, ours = in_turn(scratch, half, lambda: engine.infer(*own_inputs))
    return {"passed": eager / ours >= 2 and (name != "LFSS" or 1 / ours >= 200), "fps": 1 / ours, "ratio": eager / ours}


def training(name: str, scratch: str) -> dict[str, object]:
    config, targets, plain, inputs, network, own_inputs = both_ways(name, training=True)
    criterion = instantiate(config["loss"])
    on_waiting = (lambda _: None) if REHEARSE else torch.cuda.set_sync_debug_mode

    def step(network: torch.nn.Module, inputs: list[torch.Tensor]) -> None:
        network.zero_grad()
        with torch.autocast(DEVICE, HALF):
            output = network(*inputs)
            on_waiting("error")  # the loss may not make the host wait
            loss = sum(criterion(output, targets).values())
            on_waiting("default")
        loss.backward()

    if not REHEARSE:
        network.compile()  # what compile=true does
    eager, ours = in_turn(scratch, lambda: step(plain, inputs), lambda: step(network, own_inputs))
    return {"passed": eager / ours >= 2, "milliseconds": 1000 * ours, "ratio": eager / ours}


def main() -> int:
    if not REHEARSE and not torch.cuda.is_available():
        sys.exit("There is no CUDA GPU here.")
    deadline, scratch = time.monotonic() + SECONDS - 10, tempfile.mkdtemp()
    Path(scratch, "started").touch()

    def check(words: tuple[str, str]) -> bool:
        command = [sys.executable, __file__, *words, scratch, *["--rehearse"] * REHEARSE]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=deadline - time.monotonic())
            result = (
                {"passed": False, "error": done.stderr[-2000:]}
                if done.returncode
                else json.loads(done.stdout.splitlines()[-1])
            )
        except subprocess.TimeoutExpired:
            result = {"passed": False, "error": "out of time"}
        print(*words, json.dumps(result), flush=True)
        return result["passed"]

    print("A rehearsal on the CPU" if REHEARSE else torch.cuda.get_device_name(), f"with torch {torch.__version__}")
    with ThreadPoolExecutor(1 if REHEARSE else 4) as pool:
        passed = list(pool.map(check, [("learns", task) for task in ("detection", "saliency")]))
        passed += pool.map(check, [(kind, name) for kind in ("inference", "training") for name in FULL])
    return int(not all(passed))


if __name__ == "__main__":
    if words := [word for word in sys.argv[1:] if word != "--rehearse"]:
        print(json.dumps({"learns": learns, "inference": inference, "training": training}[words[0]](*words[1:])))
    else:
        sys.exit(main())
