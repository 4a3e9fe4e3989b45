"""Check the CUDA path and time it: training in mixed precision, agreement with the CPU, no waiting in the loss, and
the full networks against eager half precision.

python benchmarks/gpu.py [--rehearse]

It downloads nothing. Each check is a process of its own, and whatever has not ended after 8 minutes counts as failed.
--rehearse runs the same code on a CPU with small networks, which shows only that the script works.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from filelock import FileLock
from material import FULL, build, labelled
from networks import example_batch

import visionkit
from visionkit.commands.config import instantiate
from visionkit.commands.tasks import get_task
from visionkit.runtime.engines import TorchEngine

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


def in_turn(lock: str, work: Callable[[], object]) -> float:
    """Checks compile side by side, but only one is timed at a time."""
    work()
    with FileLock(lock):
        return seconds_each(work)


def learns(task: str, scratch: str) -> dict[str, object]:
    """The lite model learns in mixed precision, and then scores alike on both devices and in reduced precision."""
    data, metric = f"dataset.root={labelled(Path(scratch), task)}", get_task(task).TABLE_METRICS[0]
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


def inference(name: str, scratch: str) -> dict[str, object]:
    config, network, _ = build(*FULL[name], *SMALL[name] * REHEARSE)
    inputs, lock = example_batch(config["task"], 1, config["size"], DEVICE)[0], f"{scratch}/timing"
    network.eval().to(DEVICE)
    eager = in_turn(lock, torch.no_grad()(torch.autocast(DEVICE, HALF)(lambda: network(*inputs))))
    engine = TorchEngine(network, "auto", DEVICE, compiled=not REHEARSE)
    inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    ours = in_turn(lock, lambda: engine.infer(*inputs))
    return {"passed": eager / ours >= 2 and (name != "LFSS" or 1 / ours >= 200), "fps": 1 / ours, "ratio": eager / ours}


def training(name: str, scratch: str) -> dict[str, object]:
    config, network, _ = build(*FULL[name], *SMALL[name] * REHEARSE)
    inputs, targets = example_batch(config["task"], 2 if REHEARSE else config["batch_size"], config["size"], DEVICE)
    criterion = instantiate(config["loss"])

    def step() -> None:
        network.zero_grad()
        with torch.autocast(DEVICE, HALF):
            output = network(*inputs)
            if not REHEARSE:
                torch.cuda.set_sync_debug_mode("error")  # the loss may not make the host wait
            loss = sum(criterion(output, targets).values())
            if not REHEARSE:
                torch.cuda.set_sync_debug_mode("default")
        loss.backward()

    network.to(DEVICE)
    eager = in_turn(f"{scratch}/timing", step)
    network.to(memory_format=torch.channels_last)
    inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    if not REHEARSE:
        network.compile()  # what compile=true does
    ours = in_turn(f"{scratch}/timing", step)
    return {"passed": eager / ours >= 2, "milliseconds": 1000 * ours, "ratio": eager / ours}


def main() -> int:
    if not REHEARSE and not torch.cuda.is_available():
        sys.exit("There is no CUDA GPU here.")
    deadline, scratch = time.monotonic() + SECONDS - 10, tempfile.mkdtemp()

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
