"""Compares `cellkeep grade` with the human-eval package, and measures its memory at two sizes of job.

Without --samples, each canonical solution is graded ten times. Samples that time out are left out, since both
graders then only wait.
"""

import argparse
import contextlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from human_eval.data import HUMAN_EVAL, stream_jsonl, write_jsonl
from human_eval.evaluation import evaluate_functional_correctness

from support import CELLKEEP


def read_results(samples):
    return list(stream_jsonl(f"{samples}_results.jsonl"))


def run_cellkeep(samples, problems):
    """Returns the seconds that it took, and the supervisor's peak resident memory in KiB."""
    started, peak = time.monotonic(), 0
    command = [CELLKEEP, "grade", samples, "--problems", problems, "--venv", sys.prefix]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        # getrusage would count this interpreter's memory, which the child had until its exec.
        while process.poll() is None:
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = int(found[1])
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
    if process.returncode != 0:
        sys.exit(f"cellkeep exited with {process.returncode}")
    return time.monotonic() - started, peak


def run_reference(samples, problems):
    started = time.monotonic()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        evaluate_functional_correctness(samples, [1], problem_file=problems, ignore_incomplete=True)
    return time.monotonic() - started


def choose_samples(options, path):
    if options.samples:
        rows = list(stream_jsonl(options.samples))
    else:
        problems = stream_jsonl(options.problems)
        rows = [{"task_id": row["task_id"], "completion": row["canonical_solution"]} for row in problems] * 10
    write_jsonl(path, rows)
    run_cellkeep(path, options.problems)
    rows = [row for row, ours in zip(rows, read_results(path), strict=True) if ours["result"] != "timed out"]
    write_jsonl(path, rows)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", default=HUMAN_EVAL)
    parser.add_argument("--samples")
    parser.add_argument("--times", type=int, default=10, help="how much larger the second job is; 0 for none")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/samples.jsonl"
        rows = choose_samples(options, path)
        seconds, peak = run_cellkeep(path, options.problems)
        ours = read_results(path)
        reference_seconds = run_reference(path, options.problems)
        report = {
            "samples": len(rows),
            "cores": len(os.sched_getaffinity(0)),
            "cellkeep_per_second": round(len(rows) / seconds, 1),
            "human_eval_per_second": round(len(rows) / reference_seconds, 1),
            "ratio": round(reference_seconds / seconds, 2),
            "verdicts_that_differ": sum(
                a["passed"] != b["passed"] for a, b in zip(ours, read_results(path), strict=True)
            ),
            "peak_kib": {len(rows): peak},
        }
        if options.times:
            write_jsonl(path, rows * options.times)
            report["peak_kib"][len(rows) * options.times] = run_cellkeep(path, options.problems)[1]
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
