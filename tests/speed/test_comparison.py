"""The comparison's rows are runs that the engine accepts, and its cuts hold no evaluation image."""

import json
import sys
from pathlib import Path

import pytest
from helpers import REPOSITORY

from vdfd_seg.engine import load_config

sys.path.insert(0, str(REPOSITORY / "benchmarks"))

from comparison import Run, candidates, contenders, table
from cuts import lay_out
from studies import CUTS, SCORED, VOC, Row, ablations, rescaled, treatments


def finish(run, final, per_class=()):
    run.folder.mkdir(parents=True)
    results = dict(tasks=["a"], planned_tasks=1, final=final, per_class=[per_class])
    (run.folder / "results.json").write_text(json.dumps(results))


@pytest.mark.parametrize("cut", CUTS.values(), ids=list(CUTS))
def test_every_row_is_a_recipe_of_its_own(cut):
    searched = [one for row in treatments(cut) for one in (row, *rescaled(cut, row))]
    for rows in (searched, list(ablations(cut))):
        recipes = [
            repr(load_config(cut.config_of(row.method), [*cut.options, *row.options]).to_dict())
            for row in rows
        ]
        assert len(set(recipes)) == len(recipes) > 3


def test_a_baseline_enters_at_its_best_on_the_cut_or_else_in_every_treatment(tmp_path):
    cut, best = CUTS["classes"], "mib, VOC schedule, weights x3"
    for scores in (
        {"mib": 10, "mib, VOC schedule": 20, "mib, frozen backbone": 15},
        {"mib, VOC schedule, weights x0.1": 5, best: 30},
    ):
        due = [Run(cut, row, 0, tmp_path) for row in candidates(cut, tmp_path)]
        due = [run for run in due if run.row.method == "mib" and not run.results]
        assert [run.row.name for run in due] == list(scores)
        for run in due:
            finish(run, scores[run.row.name])
    later = Run(cut, Row("mib"), 0, tmp_path).folder / "results.json"
    later.write_text(later.read_text().replace("10", "25"))  # Another treatment leads after all.
    names = [row.name for row in contenders(VOC, tmp_path)]
    assert [name for name in names if name.startswith("mib")] == [best]
    expected = {"vdfd_plus", "plop", "plop, VOC schedule", "plop, frozen backbone", "joint"}
    assert expected <= set(names)


def test_a_table_gives_the_spread_over_the_seeds_that_have_finished(tmp_path):
    runs = [Run(VOC, Row("mib"), seed, tmp_path) for seed in range(3)]
    finish(runs[0], 20, [None, *[30] * 15, *[4] * 5])
    finish(runs[1], 22, [30] * 16 + [8] * 5)
    unrun = [Run(VOC, Row("ilt"), 0, tmp_path)]
    lines = table({VOC: {"mib": runs, "ilt": unrun}}).splitlines()
    assert lines[2:] == ["| mib | 21.0 ± 1.4 (2) | 30.0 ± 0.0 (2) | 6.0 ± 2.8 (2) |"]


def test_the_cuts_part_the_training_images_and_the_stretches_keep_the_split(cli, shared):
    lay_out(shared / "data", Path("laid"))

    def images(benchmark):
        options = ["--cfg-options", *benchmark.options] if benchmark.options else []
        shown = [benchmark.config_of("finetune"), "--data-root", f"laid/{benchmark.data}", "--json"]
        tasks = json.loads(cli("check_data", *shown, *options))["tasks"]
        return {image for task in tasks for image in task["train"]}, set(tasks[-1]["eval"])

    for setting in ("domains", "classes"):
        first, *others = (images(one) for one in SCORED if one.setting == setting)
        assert others == [first] * len(others)
        learned, scored = images(CUTS[setting])
        assert learned.isdisjoint(scored)
        assert learned | scored == first[0]
