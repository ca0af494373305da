"""Timing, and the table that the results go into."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

Command = Sequence[object]
OURS = (sys.executable, "-m", "yolo_encode")


def python(code: str, *arguments: object) -> Command:
    return (sys.executable, "-c", code, *arguments)


def _prepared(command: Command, fresh: Path | None) -> list[str]:
    if fresh:
        shutil.rmtree(fresh, ignore_errors=True)
    os.sync()  # so that no run pays for writing back what the one before it wrote
    return [str(word) for word in command]


def _once(command: Command, fresh: Path | None) -> float:
    words, started = _prepared(command, fresh), time.perf_counter()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def side_by_side(
    commands: Sequence[Command], fresh: Path | None = None, runs: int = 5
) -> list[float]:
    """The median times of whole processes. `fresh` is deleted before each run.

    They take turns, so that a machine whose speed drifts treats them alike.
    """
    rounds = [[_once(command, fresh) for command in commands] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def process_seconds(command: Command, fresh: Path | None = None, runs: int = 5) -> float:
    return side_by_side([command], fresh, runs)[0]


def on_cores(count: int, command: Command) -> Command:
    allowed = sorted(os.sched_getaffinity(0))[:count]
    return ("taskset", "--cpu-list", ",".join(map(str, allowed)), *command)


def serial_share(command: Command, fresh: Path, runs: int = 5) -> float:
    """The share s of a process's CPU time that is not spread over two cores.

    By Amdahl's law, wall time = CPU time * (s + (1 - s) / 2). Any waiting counts as serial.
    """

    def once() -> float:
        _prepared(command, fresh)
        before = os.times()
        wall = _once(on_cores(2, command), None)
        after = os.times()
        cpu = (
            after.children_user
            + after.children_system
            - before.children_user
            - before.children_system
        )
        return 2 * wall / cpu - 1

    return statistics.median(once() for _ in range(runs))


def peak_bytes(command: Command, fresh: Path | None = None) -> int:
    """Sample the memory of a process and its children, with each shared page counted once."""
    process, peak = psutil.Popen(_prepared(command, fresh), stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, str(command))
    return peak


def call_seconds(call: Callable[[Any], object], inputs: Iterable[Any]) -> float:
    """The median time of one call, over different inputs."""

    def once(value: Any) -> float:
        started = time.perf_counter()
        call(value)
        return time.perf_counter() - started

    return statistics.median(map(once, inputs))


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_digits(seconds * scale)} {unit}"


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def row(*cells: str) -> None:
    print("|", " | ".join([*cells, *[""] * (5 - len(cells))]), "|", flush=True)


def _goal(words: str, met: bool) -> str:
    return words if met else f"{words}: **missed**"


def faster(work: str, ours: float, beside: str, theirs: float, target: float | None = None) -> None:
    goal = _goal(f"{target:g}x", theirs / ours >= target) if target else ""
    ratio = (
        f"{_digits(theirs / ours)}x faster"
        if theirs >= ours
        else f"{_digits(ours / theirs)}x slower"
    )
    row(work, duration(ours), f"{beside}: {duration(theirs)}", ratio, goal)


def within(work: str, ours: float, beside: str, base: float, target: float | None = None) -> None:
    goal = _goal(f"at most {target:g}x", ours / base <= target) if target else ""
    row(
        work,
        duration(ours),
        f"{beside}: {duration(base)}",
        f"{_digits(ours / base)}x the time",
        goal,
    )


def share(work: str, part: float, target: float) -> None:
    row(work, f"{part:.0%}", "", "", _goal(f"at most {target:.0%}", part <= target))


def memory(work: str, size: int, target: float | None = None) -> None:
    goal = _goal(f"at most {target:g} GB", size <= target * 1e9) if target else ""
    row(work, f"{size / 1e9:.2f} GB", "", "", goal)
