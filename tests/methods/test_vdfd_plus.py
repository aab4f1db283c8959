import numpy as np
import pytest
import torch
from helpers import (
    classify,
    own_config,
    read_checkpoint,
    read_json,
    same_weights,
    write_class_folders,
    write_folder,
)
from PIL import Image
from torch.utils._pytree import tree_leaves

from vdfd_seg.core import ClassMoments
from vdfd_seg.models.preact_resnet import PreActResNet

CLASS_INCREMENTAL = ["scenario.mode=class-incremental"]
STILL = ["schedule.later.lr=1e-5", "schedule.later.freeze_norm=True"]
HEAD = "decode_head.conv_seg.weight"


def moments_in(path):
    return ClassMoments.unpacked(**read_checkpoint(path)["memory"]["gaussians"])


def changed(before, after):
    before, after = (read_checkpoint(path)["state_dict"] for path in (before, after))
    return {name.split(".")[0] for name in before if not before[name].equal(after[name])}


@pytest.fixture
def north(cli):
    config = own_config("mine.py", method="vdfd_plus")
    as_shipped = ["--cfg-options", "schedule.later.freeze_backbone_for_classes=True"]
    cli("train", config, "--data-root", write_folder("north"), "--work-dir", "run", *as_shipped)
    return "run/task_1.pth"


def test_a_new_class_is_learned_on_the_same_backbone_and_the_old_ones_stay(cli, north):
    new = write_folder("new", (1, 2, 3), labels={1: 0, 2: 0}, seed=1)
    flags = ["--new-classes", "blue", "--old-data", "north", "--work-dir", "more", "--epochs", 20]
    cli("extend", north, "--data-root", new, *flags)
    results = read_json("more/results.json")
    assert results["method"] == "vdfd_plus"
    assert changed(north, "more/task_2.pth") == {"decode_head"}
    (learned,), (kept, blue) = results["matrix"]
    assert kept > 0.85 * learned
    assert blue > 20  # This backbone has had no pretraining.

    first, second = moments_in(north), moments_in("more/task_2.pth")
    assert first.counts.sum() == pytest.approx(12 * 32 * 32)  # every image's pixels, once
    assert second.counts.sum() == pytest.approx(2 * first.counts.sum())
    # The new masks call red and green background, but their pixels count as what they are.
    assert (second.counts[1:3] > 1.5 * first.counts[1:3]).all()


def test_a_new_site_that_lacks_a_class_trains_the_backbone_and_does_not_lose_it(cli, north):
    site = write_folder("south", (1,), seed=1)
    flags = ["--data-root", site, "--old-data", "north", "--epochs", 20, "--work-dir"]
    cli("extend", north, *flags, "kept")
    cli("extend", north, *flags, "held", "--cfg-options", "continual_losses.gaussians.hold=1e6")
    assert changed(north, "kept/task_2.pth") == {"backbone", "decode_head"}
    assert moments_in("kept/task_2.pth").counts[2] == moments_in(north).counts[2]
    (*_, before), (*_, after) = read_json("kept/results.json")["per_class"]
    assert after > 0.7 * before
    kept, held = (read_checkpoint(f"{run}/task_2.pth")["state_dict"] for run in ("kept", "held"))
    assert {name for name in kept if not kept[name].equal(held[name])} == {
        HEAD,
        HEAD.replace("weight", "bias"),
    }


def test_the_gaussians_follow_the_features_of_images_that_are_gone(cli, north):
    site = ["--data-root", write_folder("south", seed=1), "--epochs", 10, "--work-dir"]
    loose = ["--cfg-options", "continual_losses.vdfd.weight=0", "schedule.later.lr=0.05"]
    cli("extend", north, *site, "followed", *loose)
    cli("extend", north, *site, "stale", *loose, "continual_losses.gaussians.ridge=None")
    torch.save({"state_dict": read_checkpoint("stale/task_2.pth")["state_dict"]}, "weights.pth")
    cli("adopt", "mine.py", "weights.pth", "--data-root", "north", "--work-dir", "truth")

    before, truth = moments_in(north), moments_in("truth/task_1.pth")
    followed, stale = (moments_in(f"{run}/task_2.pth") for run in ("followed", "stale"))
    moved = (followed.sums - stale.sums + before.sums)[:, :-1] / before.counts[:, None]
    assert (moved - truth.means).norm() < 0.3 * (before.means - truth.means).norm()


def test_the_first_task_is_fine_tunings_and_its_memory_does_not_grow_with_the_images(cli):
    for run, method, count in (
        ("a", "finetune", 12),
        ("b", "vdfd_plus", 12),
        ("c", "vdfd_plus", 70),
    ):
        root = write_folder(f"{run}-data", counts=(count, 4))
        config = own_config(f"{run}.py", method=method)
        cli("train", config, "--data-root", root, "--work-dir", run, "--epochs", 1)
    assert same_weights("a/task_1.pth", "b/task_1.pth")
    few, many = (
        [leaf.shape for leaf in tree_leaves(memory) if isinstance(leaf, torch.Tensor)]
        for memory in (read_checkpoint(f"{run}/task_1.pth")["memory"] for run in "bc")
    )
    assert few == many != []


def test_a_classifier_trains_as_under_vdfd_and_tells_the_tasks_apart(cli, folders):
    for method in ("vdfd", "vdfd_plus"):
        cli(*classify(method, folders, method, options=[*CLASS_INCREMENTAL, *STILL]))
    assert same_weights("vdfd/task_3.pth", "vdfd_plus/task_3.pth")
    plain, plus = (read_json(f"{run}/results.json")["final"] for run in ("vdfd", "vdfd_plus"))
    assert plus > max(plain + 20, 80)
    assert moments_in("vdfd_plus/task_3.pth").counts.sum() == pytest.approx(6 * 12)
    assert f"{plus:.2f}" in cli("test", "vdfd_plus/resolved_config.py", "vdfd_plus/task_3.pth")


@torch.no_grad()
def stage_means(checkpoint, folder):
    backbone = PreActResNet(18, base_channels=4).eval()
    weights = read_checkpoint(checkpoint)["state_dict"]
    backbone.load_state_dict({key: weights[f"backbone.{key}"] for key in backbone.state_dict()})
    images = np.stack([Image.open(file) for file in folder.iterdir()])
    maps = torch.tensor((images - [129.3, 124.2, 112.5]) / [68.1, 65.3, 70.4]).float()
    maps, means = maps.permute(0, 3, 1, 2), []
    for name, layer in backbone.named_children():
        maps = layer(maps)
        means += [maps.mean(dim=(0, 2, 3))] * (name in ("layer1", "layer2", "layer3", "relu"))
    return torch.cat(means)


def test_a_class_is_described_by_the_mean_of_every_stage(cli, tmp_path):
    root = write_class_folders(tmp_path / "even", classes="abcd", counts=(32, 2))
    plain = ["amp=False", "train_dataloader.dataset.pipeline=[]"]
    cli(*classify("vdfd_plus", root, "run", "--until-task", 1, options=plain, epochs=1))
    expected = torch.stack([stage_means("run/task_1.pth", root / "train" / name) for name in "ab"])
    stored = moments_in("run/task_1.pth").means.float()
    torch.testing.assert_close(stored, expected, rtol=1e-3, atol=1e-4)

    other = ["--cfg-options", "continual_losses.gaussians.layers=[]"]
    assert "not of the config's `layers`" in cli.error(
        "test", "run/resolved_config.py", "run/task_1.pth", *other
    )


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ("layer3", "layers must be a list"),
        ("[layer9]", "backbone.layer9, which the network lacks"),
    ],
)
def test_bad_layers_are_named_before_any_training(cli, folders, tmp_path, layers, cause):
    options = [f"continual_losses.gaussians.layers={layers}"]
    assert cause in cli.error(*classify("vdfd_plus", folders, "run", options=options))
    assert not (tmp_path / "run/task_1.pth").exists()


def test_following_the_drift_keeps_the_classes_that_stale_gaussians_lose(cli, folders):
    for run, ridge in (("followed", 0.01), ("stale", None)):
        options = [*CLASS_INCREMENTAL, f"continual_losses.gaussians.ridge={ridge}"]
        cli(*classify("vdfd_plus", folders, run, options=options, epochs=10))
    followed, stale = (read_json(f"{run}/results.json")["final"] for run in ("followed", "stale"))
    assert followed > stale + 10


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("continual_losses.gaussians.balance=2", "balance must be from 0 to 1"),
        ("continual_losses.gaussians.ridge=-1", "ridge must be a number from 0"),
        ("continual_losses.gaussians.hold=None", "hold must be a number from 0"),
        ("continual_losses.vdfd.hold_classifier=no", "hold_classifier must be True or False"),
        ("schedule.later.freeze_backbone_for_classes=1", "for_classes must be True or False"),
    ],
)
def test_a_bad_setting_is_named(cli, option, cause):
    config, root = own_config("mine.py", method="vdfd_plus"), write_folder("north")
    assert cause in cli.error("train", config, "--data-root", root, "--cfg-options", option)
