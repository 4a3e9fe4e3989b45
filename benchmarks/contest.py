"""Timing in turns. Each entrant is a warm process of its own, so none gains from another's memory or settings."""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

LEAST_TURN = 1.0  # seconds. Shorter work is repeated, since the last entrant's threads spin into the start of a turn


class Entrant(NamedTuple):
    """`prepare(*arguments)` returns the work to time. It must stand at the top of a module in this folder."""

    prepare: Callable[..., Callable[[], object]]
    arguments: tuple[object, ...] = ()
    python: str = sys.executable


def contest(
    title: str, entrants: dict[str, Entrant], rounds: int = 3, items: int = 1, warm: bool = True
) -> dict[str, float]:
    """Print each entrant's median time per item, how many times faster than the first it is, and its peak memory.

    The same follows for CPU time, which other work on the machine disturbs less.
    """
    results: dict[str, list[list[float]]] = {name: [] for name in entrants}
    with ExitStack() as stack:
        processes = {}
        for name, (prepare, arguments, python) in entrants.items():
            command = [python, __file__, prepare.__module__, prepare.__name__, json.dumps(arguments, default=str)]
            processes[name] = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            processes[name].stdout.readline()  # it is ready
            if warm:
                _turn(processes[name])
        for _ in range(rounds):
            for name, process in processes.items():
                results[name].append(_turn(process))
    seconds = {name: statistics.median(turn[0] for turn in turns) / items for name, turns in results.items()}
    cpu = {name: statistics.median(turn[2] for turn in turns) / items for name, turns in results.items()}
    print(title)
    for name, own in seconds.items():
        ratio = next(iter(seconds.values())) / own
        wall = f"{1000 * own:>10.2f} ms {ratio:>7.2f}× {results[name][-1][1]:>7.0f} MB"
        print(f"  {name:<36} {wall}   CPU {1000 * cpu[name]:>10.2f} ms {next(iter(cpu.values())) / cpu[name]:>7.2f}×")
    sys.stdout.flush()
    return seconds


def _turn(process: subprocess.Popen[bytes]) -> list[float]:
    process.stdin.write(b"\n")
    process.stdin.flush()
    if not (answer := process.stdout.readline()):
        raise SystemExit(f"{process.args} failed.")
    return json.loads(answer)


def _serve(module: str, function: str, arguments: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # whatever the work prints
    work = getattr(importlib.import_module(module), function)(*json.loads(arguments))
    print(file=answers, flush=True)
    for _ in sys.stdin:
        start, cpu, repeats = time.perf_counter(), sum(os.times()[:4]), 0
        while (spent := time.perf_counter() - start) < LEAST_TURN:
            work()
            repeats += 1
        own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])  # getrusage's is inherited
        peak = max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
        print(
            json.dumps([spent / repeats, peak / 1000, (sum(os.times()[:4]) - cpu) / repeats]), file=answers, flush=True
        )


if __name__ == "__main__":
    _serve(*sys.argv[1:])
