"""Run `larf` from this checkout or from another, so that one benchmark can compare the two."""

import argparse
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_gb: float
    """The most resident memory that the command and its workers had together, when sampled."""


@dataclass(frozen=True)
class Checkout:
    name: str
    folder: Path

    def larf(self, *arguments: object, cwd: Path) -> Cost:
        """Run a command on the workspace in `cwd`. If it fails, exit with what it printed."""
        command = [sys.executable, "-m", "larf_dagster", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(self.folder), "LARF_HOME": f"{cwd}/.larf"}
        log, start, cpu_before, peak = cwd / "larf.log", time.perf_counter(), _cpu_seconds(), 0
        with (
            log.open("w") as output,
            psutil.Popen(command, cwd=cwd, env=environment, stdout=output, stderr=output) as run,
        ):
            while run.poll() is None:
                peak = max(peak, _resident_bytes(run))
                with suppress(subprocess.TimeoutExpired):
                    run.communicate(timeout=0.5)
        if run.returncode:
            sys.exit(f"larf failed in {self.name}:\n{log.read_text()}")
        return Cost(time.perf_counter() - start, _cpu_seconds() - cpu_before, peak / 1e9)


THIS = Checkout("this checkout", Path(__file__).resolve().parents[1])


def add_against(parser: argparse.ArgumentParser) -> None:
    """Add `--against DIR`, which gives `options.against` a `Checkout`, or else None."""

    def checkout(name: str) -> Checkout:
        if not Path(name, "larf_dagster").is_dir():  # or the installed package would be timed
            raise argparse.ArgumentTypeError(f"{name} is not a checkout of larf-dagster")
        return Checkout(name, Path(name).resolve())

    parser.add_argument("--against", type=checkout, metavar="DIR", help="time this checkout too")


def speed_up(ours: Cost, theirs: Cost) -> str:
    by_clock, by_cpu = theirs.seconds / ours.seconds, theirs.cpu_seconds / ours.cpu_seconds
    return f"{by_clock:.2f} times as fast ({by_cpu:.2f} by CPU time)"


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
    except psutil.Error:  # one of them has just ended
        return 0
