"""compare, and each run's own report. Most cases are edited copies of one real run."""

import base64
import csv
import io
import json
import re
import shutil
from html import escape
from pathlib import Path
from statistics import stdev

import numpy as np
import pytest
from helpers import FINETUNE, VDFD, class_config, read_json, train, write_cities
from PIL import Image

from vdfd_seg.commands import main
from vdfd_seg.datasets import PascalVOC

WEIGHT = "continual_losses.vdfd.weight"


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """A folder with the demo's cities, and a finished VDFD run on them."""
    folder = tmp_path_factory.mktemp("real")
    arguments = train(VDFD, write_cities(folder / "cities"), folder / "run", epochs=1)
    assert main(list(map(str, arguments))) == 0
    return folder


@pytest.fixture
def copy(real, cli):
    """Copies the run without its checkpoints. A dict is merged into the key, not put over it."""

    def make(name, **changes):
        shutil.copytree(real / "run", name, ignore=shutil.ignore_patterns("*.pth"))
        results = read_json(f"{name}/results.json")
        for key, value in changes.items():
            results[key] = {**(results[key] or {}), **value} if isinstance(value, dict) else value
        Path(name, "results.json").write_text(json.dumps(results))
        return name

    return make


def table(name="table"):
    with Path(f"out/{name}.csv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC)
        return {next(iter(row.values())): row for row in rows}


def text(path="out/report.html"):
    return Path(path).read_text(encoding="utf-8")


def pictures(path="out/report.html"):
    """The page's images, by their description."""
    found = {}
    for alt, data in re.findall(r'<img alt="(.*?)" src="data:image/\w+;base64,(.*?)"', text(path)):
        found.setdefault(alt, []).append(Image.open(io.BytesIO(base64.b64decode(data))))
    return found


def colours(image):
    return np.asarray(image.convert("RGB"), dtype=int)


def edit(path, old, new):
    assert old in text(path)
    Path(path).write_text(text(path).replace(old, new))


def test_seeds_make_one_row_with_their_mean_and_sample_deviation(cli, copy):
    finals = [40.0, 44.0, 51.0]
    runs = [copy(f"seed{n}", seed=n, final=final, forgetting=9) for n, final in enumerate(finals)]
    runs.append(copy("other", method="lwf", final=60.0, forgetting=12, bwt=None))
    out = cli("compare", *runs, "--out", "out")

    rows = table()
    assert list(rows) == ["lwf", "vdfd"]
    assert list(rows["vdfd"].values())[1:4] == pytest.approx([3, 45, stdev(finals)])
    assert [rows["lwf"][key] for key in ("Seeds", "All", "All std", "BWT")] == [1, 60, "", ""]
    assert "Old" not in rows["lwf"]
    assert "45.00 ± 5.57" in out
    assert "not all have the same seeds" in out
    assert "| lwf | 1 | **60.00** |" in text("out/table.md")
    assert "| **9.00 ± 0.00** |" in text("out/table.md")
    assert r"vdfd & 3 & 45.00 $\pm$ 5.57 &" in text("out/table.tex")
    assert "45.00 <small>± 5.57" in text()
    assert not re.search(r"\bnan\b|<script|https?:", re.sub(r'src=".*?"', "", text()))


def test_a_repeated_seed_counts_once(cli, copy):
    out = cli("compare", copy("a", final=40), "./a/", copy("b", final=50), "--out", "out")
    assert [table()["vdfd"][key] for key in ("Seeds", "All", "All std")] == [1, 40, ""]
    assert re.findall(r"(\S+) is left out", out) == ["b"]


def test_recipes_are_told_apart_and_unfair_differences_named(cli, copy):
    out = cli("compare", copy("a"), copy("b", seed=1, recipe={WEIGHT: 3}), "--out", "out")
    assert set(table()) == {"vdfd (weight=10.0)", "vdfd (weight=3)"}
    assert "The rows differ" not in out

    deep = copy("c", method="lwf", recipe={"model.backbone.depth": 50}, precision=["float16"] * 3)
    out = cli("compare", "a", "b", deep, "--out", "out")
    for page in (out, text(), text("out/table.md"), text("out/table.tex")):
        assert "model.backbone.depth is 50 for lwf; 18 for the others" in page
        assert "precision is float16 for lwf" in page


def test_recipes_that_differ_in_many_keys_keep_distinct_short_labels(cli, copy):
    many = {f"model.part{number}": number for number in range(20)}
    runs = copy("a"), copy("b", recipe=many), copy("c", recipe={**many, "model.part19": 0})
    cli("compare", *runs, "--out", "out")
    assert len(table()) == 3
    assert "vdfd (part0=0, part19=19, 18 more)" in table()


def test_unfinished_and_joint_runs_are_marked_and_not_ranked(cli, copy, real):
    cli(*train(VDFD, real / "cities", "half", "--until-task", 2, "--seed", 1, epochs=1))
    cli(*train(FINETUNE, real / "cities", "joint", options=["scenario.joint=True"], epochs=1))
    Path(copy("new"), "results.json").unlink()
    poor = copy("a", final=0.02), copy("b", method="lwf", final=0.01)
    cli("compare", "new", "half", "joint", *poor, "--out", "out")

    rows, half, joint = table(), "vdfd (unfinished: 2 of 3 tasks)", "joint (upper bound)"
    assert list(rows) == ["vdfd", "lwf", joint, half, "new (unfinished: 0 of 3 tasks)"]
    assert (rows["vdfd"]["Seeds"], rows["vdfd"]["All"]) == (1, 0.02)
    assert rows[joint]["All"] == read_json("joint/results.json")["final"] > 0.02
    assert rows[joint]["Average"] == rows[joint]["BWT"] == ""
    assert "| vdfd | 1 | **0.02** |" in text("out/table.md")
    assert {f"{joint} after task 3", f"{half} after task 2"} <= pictures().keys()
    assert f"<h1>{half}" in text("half/report.html")
    assert f"{joint} after task 3" in pictures("joint/report.html")
    assert "Task 1 is unfinished in new" in cli.error("compare", "new", "--out", "out")
    edit("new/tasks.json", read_json("new/tasks.json")["digest"], "other")
    assert "new differs in the images" in cli.error("compare", "a", "new", "--out", "out")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"split": "2-1"}, "the split: 2-1 against 1-1"),
        ({"order": ["x", "y", "z"]}, "the order of the tasks: number 1 is x against"),
        ({"content": ["0", "1", "2"]}, "the images of the tasks"),
        ({"content": [], "images": "0"}, "the images of the tasks"),
        ({"test_view": {"pipeline.0.type": "X"}}, "the test view: pipeline.0.type is X against"),
        ({"novel": 1}, "novel: 1 against none"),
    ],
)
def test_protocols_are_not_mixed(cli, copy, change, words):
    error = cli.error("compare", copy("a"), copy("b", protocol=change), "--out", "out")
    assert f"Against a:\n  - b differs in {words}" in error
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 2}, "Upgrade vdfd-seg"),
        ({"format": None}, "not written by vdfd-seg"),
        ({"curve": [1.0]}, "not a valid results file: `curve`"),
        ({"final": "high"}, "not a valid results file"),
        ({"matrix": [1, 2, 3]}, "not a valid results file"),
        ({"planned_tasks": 1}, "not a valid results file"),
        ({"seed": None}, "not a valid results file: `seed`"),
    ],
)
def test_bad_results_get_one_message(cli, copy, change, words):
    error = cli.error("compare", copy("a"), copy("b", **change), "--out", "out")
    assert error.startswith(f"error: {Path('b/results.json')}")
    assert words in error


def test_folders_without_results_get_one_message(cli, copy):
    assert "nowhere is not a folder" in cli.error("compare", "nowhere", "--out", "out")
    assert "holds no results.json" in cli.error("compare", ".", "--out", "out")
    results = Path(copy("a"), "results.json")
    results.write_text(text(results)[:100])
    assert "not a valid results file" in cli.error("compare", "a", "--out", "out")
    results.rename("a/task_1.pth")
    assert "is missing" in cli.error("compare", "a", "--out", "out")


def test_out_neither_harms_a_run_nor_puts_images_into_it(cli, copy):
    before = text(f"{copy('a')}/report.html")
    for runs in ("a", copy("b")):
        assert "Choose another --out" in cli.error("compare", runs, "--out", "a")
    assert "inside a work directory" in cli("compare", "a", "--out", "a/inner")
    assert "Image" not in pictures("a/inner/report.html")
    assert text("a/report.html") == before


def test_the_published_score_and_the_costs_have_tables_of_their_own(cli, copy):
    published = dict(score=77.25, images=50, trained_on=40)
    costs = dict(seconds=[100, 2, 3], stored_bytes=[1, 2, 4000])
    runs = [
        copy("a", published_protocol=published, **costs),
        copy("b", seed=1, **costs),
        copy("c", method="lwf", shared_first_task=True, **costs),
    ]
    assert "40 of its 50 images were trained on" in cli("compare", *runs, "--out", "out")
    assert [list(row.values()) for row in table("published").values()] == [["vdfd", 1, 77.25, ""]]
    assert "77.25" not in text("out/table.md")
    assert list(table("cost")["vdfd"].values())[1::2] == [100, 5, 4000, 0]
    assert list(table("cost")["lwf"].values())[1::2] == ["", 5, 4000, 0]
    cli("compare", "b", "--out", "out")
    assert not list(Path("out").glob("published.*"))


def test_names_stay_text(cli, copy, real):
    name, results = r"<i>&_$x^%{|\[", read_json(real / "run/results.json")
    run = copy(
        "run<i>",
        method="=cmd()",
        bwt=-3.5,
        classes=[name, *results["classes"][1:]],
        protocol={"order": [name, "b", "c"]},
        per_domain={"0016E5": 1, "@a\nb": 2, name: 3},
    )
    cli("compare", run, "--out", "out")
    assert "<i>" not in text()
    assert escape(name) in text()
    assert table()["'=cmd()"]["BWT"] == -3.5
    assert {"'0016E5", "'@a b", name} <= table("per_domain").keys()
    assert r"| \<i\>\&\_\$x^%{\|\\\[ |" in text("out/per_class.md")
    latex = (
        r"\textless{}i\textgreater{}\&\_\$x\textasciicircum{}\%\{\textbar{}\textbackslash{}{[} &"
    )
    assert latex in text("out/per_class.tex")


def test_only_compare_shows_the_images_and_labels(cli, real):
    cli("compare", real / "run", "--out", "out")
    shown, own = pictures(), pictures(real / "run/report.html")
    assert own.keys() == {f"vdfd after task {task}" for task in (1, 2, 3)}
    assert shown.keys() == {"Image", "Ground truth", *own}
    saved = Image.open(real / "run/predictions/task_2_image_3.png")
    assert (colours(shown["vdfd after task 2"][2]) == colours(saved)).all()
    photograph = Image.open(real / "cities" / read_json(real / "run/tasks.json")["previews"][0])
    assert abs(colours(shown["Image"][0]) - colours(photograph)).mean() < 15

    cli("compare", real / "run", "--out", "out", "--no-images")
    assert pictures().keys() == own.keys()
    assert "left out: this report was made with --no-images" in text()


def test_moved_or_deleted_data_is_named_and_never_drawn_anew(cli, copy, real):
    edit(f"{copy('a')}/resolved_config.py", str(real / "cities"), "gone")
    cli("compare", "a", "--out", "out")
    assert "left out: they are not in gone" in text()
    assert not Path("gone").exists()

    shutil.copytree(real / "cities", "moved")
    Path("moved", read_json("a/tasks.json")["previews"][0]).unlink()
    Path("a/predictions/task_1_image_2.png").write_text("damaged")
    cli("compare", "a", "--out", "out", "--data-root", "moved")
    assert "left out for 1 of 3 previews" in text()
    assert len(pictures()["Image"]) == len(pictures()["vdfd after task 1"]) == 2


def test_the_results_alone_are_enough(cli, real):
    Path("a").mkdir()
    shutil.copy(real / "run/results.json", "a")
    cli("compare", "a", "--out", "out")
    assert "No saved predictions were found" in text()


@pytest.mark.parametrize(
    "step", ["__import__('os').mkdir('ran')", "dict(type='os.mkdir', path='ran')"]
)
def test_a_run_s_config_is_not_run(cli, copy, step):
    edit(f"{copy('a')}/resolved_config.py", "dict(type='LoadMask')", step)
    assert "Images and ground truth are left out" in cli("compare", "a", "--out", "out")
    assert not Path("ran").exists()


def test_a_long_sequence_shows_its_milestones_in_a_small_page(cli, copy):
    def long_run(name, tasks):
        names, ones = [f"city{number}" for number in range(tasks)], [1] * tasks
        copy(
            name,
            tasks=names,
            planned_tasks=tasks,
            protocol={"order": names},
            classes=[f"class{number}" for number in range(151)],
            matrix=[[50 + task - row / 5 for task in range(row + 1)] for row in range(tasks)],
            per_class=[[50] * 151] * tasks,
            **dict.fromkeys(
                ["curve", "bwt_curve", "seconds", "stored_bytes", "stored_images"], ones
            ),
        )
        cli("compare", name, "--out", "out")

    long_run("a", 21)
    assert re.findall(r"After task (\d+)<small>", text())[:5] == ["1", "6", "11", "16", "21"]
    change = re.search(r"change</th>(.*?)</tr>", text())[1]
    assert re.findall(r"<td>(.*?)</td>", change)[:11:5] == ["-4", "-3", "-2"]
    long_run("b", 200)
    assert len(text()) < 300_000


def test_growing_classes_report_old_and_new_and_a_lost_report_returns(cli, voc):
    arguments = (class_config("mib"), voc, "run")
    cli(*train(*arguments, epochs=1))
    Path("run/report.html").rename("lost.html")
    cli(*train(*arguments, "--resume", epochs=1))
    assert text("run/report.html") == text("lost.html")

    cli("compare", "run", "--out", "out")
    results, row = read_json("run/results.json"), table()["mib"]
    assert [row["Old"], row["New"]] == [results["old"], results["new"]]
    bird = table("per_class")["bird"]
    assert [bird["After task 1"], bird["After task 3"]] == ["", results["per_class"][2][4]]
    # The outputs are in the order of the tasks, and the colours must still be the dataset's.
    stem = Path(read_json("run/tasks.json")["previews"][-1]).stem
    labels = np.array(Image.open(voc / f"SegmentationClass/{stem}.png"))
    truth = colours(pictures()["Ground truth"][-1])
    shown = set(labels.flatten().tolist()) - {0, 255}
    assert len(shown) == 2
    for label in shown:
        assert np.unique(truth[labels == label], axis=0).tolist() == [
            PascalVOC.METAINFO["palette"][label]
        ]


def test_joint_does_not_differ_by_the_later_tasks_that_it_lacks(cli, cities):
    cli(*train(FINETUNE, cities, "steps", options=["schedule.later.freeze_norm=True"], epochs=1))
    cli(*train(FINETUNE, cities, "joint", options=["scenario.joint=True"], epochs=1))
    assert "The rows differ" not in cli("compare", "steps", "joint", "--out", "out")
