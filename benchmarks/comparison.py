"""VDFD+ beside the baselines, their search, and its ablation. Finished runs are not repeated."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from cuts import lay_out
from studies import CUTS, SCORED, Benchmark, Row, ablations, rescaled, treatments

from vdfd_seg.engine import load_config
from vdfd_seg.engine.config import settings_of
from vdfd_seg.engine.start import RECIPE_KEYS

FIRST = Row("finetune", "first task")


@dataclass(frozen=True)
class Run:
    benchmark: Benchmark
    row: Row
    seed: int
    out: Path

    @classmethod
    def of(cls, benchmark: Benchmark, row: Row, seed: int, out: Path) -> "Run":
        shared = benchmark.joint_of if row.method == "joint" else None
        return cls(shared or benchmark, row, seed, out)

    @property
    def folder(self) -> Path:
        name = re.sub("[, ]+", "-", self.row.name)
        return self.out / self.benchmark.name / name / f"seed{self.seed}"

    @property
    def first(self) -> "Run | None":
        """The run whose first task this one takes. A classifier's is too short to be worth it."""
        if self.row.method == "joint" or self.benchmark.setting == "images":
            return None
        row = Row("rcil", FIRST.remark) if self.row.method == "rcil" else FIRST
        return None if row == self.row else Run(self.benchmark, row, self.seed, self.out)

    @property
    def results(self) -> dict[str, Any] | None:
        """None until it has finished."""
        path = self.folder / "results.json"
        found = json.loads(path.read_text()) if path.exists() else None
        wanted = 1 if self.row.remark == FIRST.remark else found and found["planned_tasks"]
        return found if found and len(found["tasks"]) == wanted else None

    @property
    def options(self) -> list[str]:
        return [*self.benchmark.options, *self.row.options]

    @property
    def is_stale(self) -> bool:
        """It has finished, but its config has changed since."""
        if not (results := self.results):
            return False
        config = load_config(self.benchmark.config_of(self.row.method), self.options)
        return results["recipe"] != settings_of(config.to_dict(), RECIPE_KEYS)

    def train(self, threads: int) -> None:
        benchmark = self.benchmark
        command = [sys.executable, "-m", "vdfd_seg", "train", benchmark.config_of(self.row.method)]
        command += ["--data-root", str(self.out / "data" / benchmark.data), "--resume"]
        command += ["--work-dir", str(self.folder), "--seed", str(self.seed)]
        command += ["--until-task", "1"] * (self.row.remark == FIRST.remark)
        command += ["--first-task", str(self.first.folder / "task_1.pth")] if self.first else []
        command += ["--cfg-options", *self.options] if self.options else []
        print(f"Training {self.folder}", flush=True)
        environment = {**os.environ, "OMP_NUM_THREADS": str(threads)}
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        if ended.returncode:  # A candidate may diverge, which must not end the others.
            print(f"{self.folder} failed: {ended.stderr.strip()}", file=sys.stderr)
        elif self.results:
            for task in range(1, len(self.results["tasks"])):
                (self.folder / f"task_{task}.pth").unlink(missing_ok=True)


Runs = dict[Benchmark, dict[str, list[Run]]]  # a row's seeds, by its name


def train_all(runs: Sequence[Run], jobs: int) -> None:
    runs = list(dict.fromkeys(runs))
    firsts = [run for run in dict.fromkeys(run.first for run in runs) if run and not run.results]
    threads = int(os.environ.get("OMP_NUM_THREADS") or max((os.cpu_count() or 1) // jobs, 1))
    for wave in (firsts, runs):
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(lambda run: run.train(threads), wave))


def best_of(rows: Iterable[Row], cut: Benchmark, out: Path) -> Row | None:
    """Of those that have finished on the cut."""
    scores = {row: found["final"] for row in rows if (found := Run(cut, row, 0, out).results)}
    return max(scores, key=scores.__getitem__, default=None)


def searched(cut: Benchmark, out: Path) -> Iterator[list[Row]]:
    """For each baseline its treatments, the best so far rescaled, and what else has been run."""
    for _, group in groupby(treatments(cut), key=lambda row: row.method):
        rows = list(group)
        best = best_of(rows, cut, out)
        yield rows + [
            other
            for row in rows
            for other in rescaled(cut, row)
            if row == best or Run(cut, other, 0, out).results
        ]


def candidates(cut: Benchmark, out: Path) -> Iterable[Row]:
    return chain.from_iterable(searched(cut, out))


def contenders(benchmark: Benchmark, out: Path) -> Iterator[Row]:
    """Each baseline at its best in the search, or in every treatment if it was not searched."""
    cut = CUTS[benchmark.setting]
    yield Row("vdfd_plus")
    for rows in searched(cut, out):
        best = best_of(rows, cut, out)
        yield from [best] if best else rows


def spread(scores: Sequence[float]) -> str:
    """The mean, with the standard deviation and the number of seeds if there are several."""
    if len(scores) < 2:
        return "".join(f"{score:.1f}" for score in scores)
    return f"{fmean(scores):.1f} ± {stdev(scores):.1f} ({len(scores)})"


def columns(benchmark: Benchmark) -> dict[str, Callable[[dict[str, Any]], float]]:
    def mean_of(classes: slice) -> Callable[[dict[str, Any]], float]:
        return lambda run: fmean(one for one in run["per_class"][-1][classes] if one is not None)

    old, whole = benchmark.old_classes, {benchmark.name: lambda run: run["final"]}
    if old is None:
        return whole
    return whole | {"old": mean_of(slice(old)), "new": mean_of(slice(old, None))}


def table(runs: Runs) -> str:
    """In Markdown. A row that has never been run is left out, and such a cell is empty."""
    header = ["Method", *(name for benchmark in runs for name in columns(benchmark))]
    lines = [header, ["---", *["--:"] * (len(header) - 1)]]
    for name in dict.fromkeys(name for rows in runs.values() for name in rows):
        cells = [
            spread([score(results) for run in rows.get(name, ()) if (results := run.results)])
            for benchmark, rows in runs.items()
            for score in columns(benchmark).values()
        ]
        lines += [[name, *cells]] if any(cells) else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def planned(study: str, seeds: Sequence[int] | None, out: Path) -> Runs:
    rows_of: dict[str, Callable[[Benchmark, Path], Iterable[Row]]] = dict(
        search=candidates, compare=contenders, ablate=lambda cut, _: ablations(cut)
    )
    benchmarks, usual_seeds = (SCORED, [0, 1, 2]) if study == "compare" else (CUTS.values(), [0])
    return {
        benchmark: {
            row.name: [Run.of(benchmark, row, seed, out) for seed in seeds or usual_seeds]
            for row in rows_of[study](benchmark, out)
        }
        for benchmark in benchmarks
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["search", "compare", "ablate"])
    parser.add_argument("data", type=Path, help="holds camvid/, VOCdevkit/ and cifar-100-python/")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/comparison"))
    parser.add_argument("--seeds", type=int, nargs="+", help="default: 0 1 2 to compare, else 0")
    parser.add_argument("--only", default="", help="train only the folders that this regex finds")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    args = parser.parse_args()
    if args.study == "search" and args.seeds:
        parser.error("the search always takes seed 0")

    lay_out(args.data, args.out / "data")
    tried: list[Run] = []
    while True:  # The search's first runs decide its next ones.
        runs = planned(args.study, args.seeds, args.out)
        every = [run for rows in runs.values() for some in rows.values() for run in some]
        if stale := [str(run.folder) for run in every if run.is_stale]:
            sys.exit(
                "These runs were trained with a different recipe. Move them out of "
                f"{args.out}, or pass another --out: {' '.join(stale)}"
            )
        chosen = [run for run in every if re.search(args.only, run.folder.as_posix())]
        if not (due := [run for run in chosen if not run.results and run not in tried]):
            break
        train_all(sorted(due, key=lambda run: run.seed), args.jobs)
        tried += due
    if not chosen:
        print("--only finds no run, so this is what has finished so far.", file=sys.stderr)
    print(table(runs))
    if not all(run.results for run in tried):
        sys.exit("Some runs failed.")


if __name__ == "__main__":
    main()
