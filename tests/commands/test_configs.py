"""Every shipped config builds, and does what its name says."""

import re

import pytest
from helpers import REPOSITORY

import vdfd_seg.methods  # noqa: F401
from vdfd_seg.engine import Experiment, load_config

CONFIGS = sorted(f"{p.parent.name}/{p.stem}" for p in REPOSITORY.glob("configs/*/*.py"))
METHODS = ["finetune", "joint", "vdfd", "vdfd_plus", "ewc", "lwf", "ilt", "mib", "plop", "rcil"]
# The reader, the mode, the classes, the depth of the ResNet, and what there is to split.
DATASETS = {
    "demo": ("DemoStreets", "domains", 19, 18, 3),
    "camvid": ("CamVidDrives", "domains", 11, 18, 4),
    "cityscapes": ("CityscapesLabelIds", "domains", 19, 101, 21),
    "voc": ("PascalVOC", "overlapped", 21, 101, 20),
    "voc-small": ("PascalVOC", "overlapped", 21, 18, 20),
    "ade20k": ("ADE20KWithBackground", "overlapped", 151, 101, 150),
}
LABELLED_DATASETS = {
    "cifar100": ("CIFAR100", 100),
    "cifar100-small": ("CIFAR100", 100),
    "tinyimagenet": ("TinyImageNet", 200),
    "subimagenet": ("ClassFolders", 100),
    "5-datasets": ("ClassFolders", 50),
}
SHARED_KEYS = ["model", "optim_wrapper", "param_scheduler", "schedule", "published_pipeline"]
SHARED_KEYS += ["data_root", "train_dataloader", "val_dataloader", "val_evaluator"]
LOSSES = dict(finetune=[], joint=[], vdfd_plus=["vdfd", "gaussians"])
STEADIED = dict(domains=dict(max_grad_norm=3))
STEADIED["overlapped"] = dict(
    STEADIED["domains"], freeze_norm=True, classifier_lr_mult=10, freeze_backbone_for_classes=True
)
OWN_SETTINGS = [("joint/camvid_1-1", "schedule"), ("rcil/demo", "model")]


def test_the_promised_configs_are_shipped():
    everyones = ["demo", "camvid_1-1", "cityscapes_1-1", "voc-small_15-1", "voc_15-1"]
    published = [f"voc_{split}" for split in ("19-1", "15-5", "15-1", "10-1", "5-3")]
    published += [f"ade20k_{split}" for split in ("100-50", "100-10", "100-5", "50-50")]
    published += [f"cityscapes_{split}" for split in ("1-1", "11-1", "11-5")]
    promised = {f"{method}/{name}" for method in METHODS for name in everyones}
    promised |= {f"{method}/{name}" for method in ("vdfd", "plop", "rcil") for name in published}
    scenarios = [name for name in CONFIGS if name.startswith("vdfd/") and "-noise-" not in name]
    promised |= {name.replace("vdfd/", "vdfd_plus/") for name in scenarios}
    assert promised <= set(CONFIGS)


@pytest.mark.filterwarnings("ignore:Initializing zero-element")  # Without data, no classes.
@pytest.mark.parametrize("name", [name for name in CONFIGS if "-split" in name])
def test_a_classification_config_builds_and_agrees_with_its_name(name, tmp_path):
    pattern = r"(\w+)/(.+)_(class-)?(\d+)-split(-swin)?(-ssl)?(?:-noise-(.+)|-(.+))?"
    method, dataset, by_class, tasks, swin, ssl, noise, sampler = re.fullmatch(
        pattern, name
    ).groups()
    reader, classes = LABELLED_DATASETS[dataset]
    narrow = "model.backbone.embed_dims=6" if swin else "model.backbone.base_channels=2"
    experiment = Experiment(load_config(name, [narrow], data_root=str(tmp_path / "absent")))
    model = experiment.build_model()
    hooks, scenario = experiment.build_hooks(model), experiment.scenario

    assert experiment.config.train_dataloader.dataset.type == reader
    assert scenario.split == "{0}-{0}".format(classes // int(tasks))
    assert scenario.mode == ("class-incremental" if by_class else "task-incremental")
    assert scenario.joint == (method == "joint")
    assert list(model.losses) == LOSSES.get(method, [method])
    assert (type(model.backbone).__name__ == "SwinTransformer") == bool(swin)
    assert model.views == (4 if ssl else 1)
    if method == "vdfd":
        assert hooks[0].noise == float((noise or "0").replace("p", "."))
    if method in ("icarl", "gd"):
        assert hooks[0].sampler == (sampler or "herding").replace("-", "_")


@pytest.mark.parametrize(
    "name", [name for name in CONFIGS if "-split" not in name and "own-" not in name]
)
def test_a_segmentation_config_builds_and_agrees_with_its_name(name, tmp_path):
    method, _, rest = name.partition("/")
    dataset, _, split = rest.partition("_")
    reader, mode, classes, depth, items = DATASETS[dataset]
    config = load_config(name)
    assert config.val_dataloader.dataset.type == config.train_dataloader.dataset.type == reader
    assert config.model.backbone.depth == depth
    has_penalty = (method, mode) != ("vdfd_plus", "overlapped")
    assert list(config.continual_losses) == LOSSES.get(method, [method])[0 if has_penalty else 1 :]
    plain = load_config(f"finetune/{rest}")
    if method == "vdfd_plus":  # One recipe for each setting, at everyone's epochs and rates.
        plain.schedule.later.update(STEADIED[mode])
    for key in SHARED_KEYS:
        assert config[key] == plain[key] or (name, key) in OWN_SETTINGS

    if method == "ewc" and config.optim_wrapper.optimizer.type == "SGD":
        assert config.continual_losses.ewc.weight * config.schedule.later.lr < 0.68

    if method in ("lwf", "ilt") and config.optim_wrapper.optimizer.type == "SGD":
        step_size = config.continual_losses[method].weight * config.schedule.later.lr
        assert step_size == pytest.approx(100 * 0.001)  # the authors' weight and learning rate

    (tmp_path / "empty").touch()
    # At a small width, all these networks build in seconds.
    narrow = [f"model.backbone.{key}=4" for key in ("stem_channels", "base_channels")]
    narrow += ["model.decode_head.in_channels=32", "model.pretrained=None"]
    experiment = Experiment(load_config(name, narrow, data_root=str(tmp_path)))
    model = experiment.build_model()
    experiment.build_hooks(model)
    scenario = experiment.scenario
    assert (scenario.split, scenario.mode) == (split or "1-1", mode)
    assert scenario.joint == (method == "joint")
    first, step = map(int, scenario.split.split("-"))
    assert (items - first) % step == 0
    assert model.classifier.out_channels == classes
