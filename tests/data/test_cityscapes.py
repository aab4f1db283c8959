"""The real Cityscapes configs, on trees of tiny files."""

import hashlib
import json
import os

import numpy as np
import pytest
import torch
from helpers import FINETUNE, read_json, train, write_cities
from PIL import Image

from vdfd_seg.datasets.readers import CITY_ORDER
from vdfd_seg.engine import Checkpoint, Experiment, load_config

TINY_NETWORK = [
    "model.pretrained=None",
    "model.backbone.stem_channels=4",
    "model.backbone.base_channels=4",
    "model.decode_head.in_channels=128",
    "model.decode_head.channels=32",
    "val_dataloader.dataset.pipeline.1.scale=(32,16)",
    "published_pipeline.2.size=16",
    "train_dataloader.num_workers=0",
    "val_dataloader.num_workers=0",
]


@pytest.fixture(scope="module")
def named_tree(shared, tmp_path_factory):
    root = tmp_path_factory.mktemp("cityscapes")
    Image.new("RGB", (4, 2)).save(root / "image.png")
    Image.new("L", (4, 2), 7).save(root / "mask.png")
    for part in ("train", "val"):
        for name in (shared / "data/cityscapes_names" / f"{part}.txt").read_text().split():
            for kind, suffix, source in (
                ("leftImg8bit", "leftImg8bit", "image.png"),
                ("gtFine", "gtFine_labelIds", "mask.png"),
            ):
                folder = root / kind / part / name.partition("_")[0]
                folder.mkdir(parents=True, exist_ok=True)
                os.link(root / source, folder / f"{name}_{suffix}.png")
    return root


def fingerprint(ids):
    digest = hashlib.sha256("".join(f"{name}\n" for name in sorted(ids)).encode()).hexdigest()
    return {"count": len(ids), "sha256": digest}


@pytest.mark.parametrize("split", ["1-1", "11-1", "11-5"])
def test_splits_match_the_published_ones(cli, shared, named_tree, split):
    expected = read_json(shared / "reference/cityscapes_split.json")["tasks"][split]
    config = f"vdfd/cityscapes_{split}"
    shown = json.loads(cli("check_data", config, "--data-root", named_tree, "--json"))

    scored, trained = set(), set()
    for task, step in zip(shown["tasks"], expected["steps"], strict=True):
        assert task["name"] == "+".join(step["cities"])
        assert fingerprint(task["train"]) == step["train"]
        assert scored < set(task["eval"])
        assert fingerprint(set(task["eval"]) - scored) == step["held_out"]
        scored, trained = set(task["eval"]), trained | set(task["train"])
    assert fingerprint(scored) == expected["final_leak_free_eval"]
    assert not scored & trained
    assert fingerprint(shown["published_eval"]) == expected["final_eval"]
    assert fingerprint(trained & set(shown["published_eval"])) == expected["final_eval_trained"]

    joint = json.loads(
        cli("check_data", f"joint/cityscapes_{split}", "--data-root", named_tree, "--json")
    )
    assert [(set(t["train"]), set(t["eval"])) for t in joint["tasks"]] == [(trained, scored)]


@pytest.fixture
def all_cities(tmp_path):
    write_cities(tmp_path / "tree", CITY_ORDER[:18], count=5)
    return write_cities(tmp_path / "tree", CITY_ORDER[18:], count=5, part="val")


def test_the_real_config_learns_in_order_and_reports_both_protocols(cli, all_cities):
    out = cli(*train("vdfd/cityscapes_11-5", all_cities, "run", options=TINY_NETWORK, epochs=1))

    results, plan = read_json("run/results.json"), read_json("run/tasks.json")
    assert "+".join(results["tasks"]) == "+".join(CITY_ORDER)
    assert set(results["per_domain"]) <= set(CITY_ORDER)
    assert len(results["per_domain"]) >= 3
    trained = {image for task in plan["tasks"] for image in task["train"]}
    published = results["published_protocol"]
    assert published["images"] == 21
    assert published["trained_on"] == len(trained & set(plan["published"])) > 0
    assert f"{published['trained_on']} of its 21 images were trained on" in out

    arguments = ["test", "run/resolved_config.py", "run/task_3.pth", "--json"]
    assert json.loads(cli(*arguments))["published"] == published
    for image in trained:
        (all_cities / image).unlink()
    outcome = cli.attempt(*arguments)
    assert "published protocol is skipped" in outcome.err
    assert json.loads(outcome.out)["published"] is None
    assert json.loads(outcome.out)["overall"] == results["final"]


def test_per_class_iou_matches_cityscapesscripts(cli, cities, tmp_path):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official
    from cityscapesscripts.helpers.labels import trainId2label

    # Every id of the label table, the ignored ones too, in a strip of each mask.
    random = np.random.default_rng(0)
    for path in cities.rglob("*labelIds.png"):
        mask = np.array(Image.open(path))
        mask[:, :4] = random.integers(34, size=(32, 4))
        Image.fromarray(mask).save(path)
    cli(*train(FINETUNE, cities, "run", "--no-amp", "--until-task", 2, epochs=60))

    experiment = Experiment(load_config("run/resolved_config.py"))
    checkpoint = Checkpoint.load(tmp_path / "run/task_2.pth")
    model = experiment.restore_model(checkpoint)
    to_id = np.array([trainId2label[index].id for index in range(19)], dtype=np.uint8)
    predictions, masks = [], []
    images = checkpoint.evaluation.scored_after(2)
    for batch in experiment.val_loader(model.task, images, experiment.catalog.val_pipeline):
        with torch.no_grad():
            samples = model.eval().val_step(batch)
        for sample in samples:
            predictions.append(f"{tmp_path}/{len(predictions)}.png")
            Image.fromarray(to_id[sample.pred_sem_seg.data[0].cpu()]).save(predictions[-1])
            masks.append(sample.seg_map_path)
    official.args.evalInstLevelScore = official.args.evalPixelAccuracy = False
    official.args.JSONOutput, official.args.quiet = False, True
    official.args.exportFile = str(tmp_path / "official.json")
    expected = official.evaluateImgLists(predictions, masks, official.args)

    results = read_json("run/results.json")
    ours = dict(zip(results["classes"], results["per_class"][-1], strict=True))
    assert ours == pytest.approx({name: 100 * expected["classScores"][name] for name in ours})
    assert results["final"] == pytest.approx(100 * expected["averageScoreClasses"])
    assert sum(iou > 10 for iou in ours.values()) >= 3
