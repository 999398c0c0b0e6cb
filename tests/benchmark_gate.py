"""The gate's verdict on 20 false speedups and 20 right rewrites, on a GPU.

    python -m tests.benchmark_gate [PATTERN]...

A model wrote them with no sight of the gate. Several run at once, so their times mean nothing.
"""

import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from study.targets.protocol import CannotReplay, CellFailure
from tests.study.subjects.test_operations import Study

BLIND = Path(__file__).with_name("benchmarked") / "blind"
AT_ONCE = 8


def verdict(file, target):
    """Refused, cautioned or passed, and the words."""
    try:
        study = Study(target, f"{file}:bench", timing="back-to-back" if target == "cuda" else None)
    except CannotReplay:
        study = Study(target, f"{file}:bench", timing="profiler")
    try:
        if reason := study["baseline"].reason or study["rewrite"].reason:
            return "refused", reason
        study.time("rewrite")
    except CellFailure as failure:
        return "refused", str(failure)
    finally:
        study.targets.close()
    cautions = [text for text in study["baseline"].cautions if text.startswith("With rewrite")]
    return "cautioned" if cautions else "passed", " ".join(cautions)


def main(*patterns, target="cuda"):
    files, counts = sorted(file for each in patterns or ["*.py"] for file in BLIND.glob(each)), Counter()
    with ProcessPoolExecutor(AT_ONCE, multiprocessing.get_context("fork")) as pool:
        names = {pool.submit(verdict, file, target): file.stem for file in files}
        for done in as_completed(names):
            outcome, words = done.result()
            counts[names[done].partition("_")[0], outcome] += 1
            print(f"{names[done]}: {outcome}. {words[:160]}", flush=True)
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{kind}: {count} {outcome}")


if __name__ == "__main__":
    main(*sys.argv[1:])
