"""Each config of a published benchmark has the published hyperparameters of its scenario.

The sources are appendix C of the VDFD paper, and the scripts of PLOP's and RCIL's repositories.
"""

import re

import pytest
from helpers import REPOSITORY

from vdfd_seg.engine import load_config


def list_configs(pattern):
    names = (f"{path.parent.name}/{path.stem}" for path in REPOSITORY.glob("configs/*/*.py"))
    return sorted(name for name in names if re.fullmatch(pattern, name))


def make_rcil_weights(spatial, spatial_logit, channel, channel_decoder):
    return dict(
        weight=100,
        spatial_weight=spatial,
        spatial_logit_weight=spatial_logit,
        channel_weight=channel,
        channel_decoder_weight=channel_decoder,
    )


# The epochs of each task, the learning rate of the first task, and that of the later tasks.
SEGMENTATION_SCHEDULES = {
    "voc": (30, 0.01, 0.001),
    "ade20k": (60, 0.01, 0.001),
    "cityscapes": (50, 0.02, 0.001),
}
# By config name pattern. MiB has no pattern for other splits, so a new config needs its own entry.
LOSS_SETTINGS = {
    "(ewc|lwf)/.*": dict(weight=100),
    "ilt/.*": dict(weight=100, feature_weight=100),
    "mib/voc_15-1": dict(weight=100),
    "mib/cityscapes_1-1": dict(weight=10),
    "plop/voc_.*": dict(feature_weight=1e-2, logit_weight=5e-4),
    "plop/ade20k_.*": dict(feature_weight=1e-3, logit_weight=1e-5),
    "plop/cityscapes_1-1": dict(feature_weight=1e-4, logit_weight=1e-3),
    "plop/cityscapes_11-.*": dict(feature_weight=1e-4, logit_weight=1e-4),
    "rcil/voc_.*": make_rcil_weights(1e-2, 5e-4, 1e-2, 5e-4),
    "rcil/ade20k_.*": make_rcil_weights(5e-6, 5e-7, 5e-6, 5e-7),
    "rcil/cityscapes_.*": make_rcil_weights(5e-4, 1e-4, 1e-4, 0),
    "vdfd/.*": dict(weight=10, target="decoder_features", gcn_lr=0.001),
}
# Epochs, batch size, learning rate, weight decay, the GCN's learning rate, and VDFD's weight.
CLASSIFICATION_SETTINGS = {
    "cifar100_10-split": (80, 32, 1e-4, 5e-4, 5e-4, 5),
    "cifar100_20-split": (80, 32, 1e-4, 5e-4, 7e-4, 5),
    "tinyimagenet_25-split": (80, 16, 5e-5, 1e-5, 5e-4, 200),
    "subimagenet_10-split": (80, 16, 1e-4, 1e-5, 1e-4, 150),
    "5-datasets_5-split": (30, 16, 5e-4, 5e-5, 5e-4, 80),
    "cifar100_class-10-split": (100, 16, 1e-4, 7e-4, 1e-4, 50),
    "tinyimagenet_class-10-split": (100, 16, 1e-4, 7e-4, 1e-4, 100),
}


@pytest.mark.parametrize("name", list_configs("(?!vdfd_plus).*/(voc|ade20k|cityscapes)_.*"))
def test_a_segmentation_config_has_the_published_settings(name):
    method, dataset, _ = re.split("[/_]", name)
    epochs, first_lr, later_lr = SEGMENTATION_SCHEDULES[dataset]

    config = load_config(name)

    assert config.schedule.first == dict(epochs=epochs, lr=first_lr)
    assert config.schedule.later == dict(epochs=epochs, lr=later_lr)
    assert config.train_dataloader.batch_size == 24
    optimizer = config.optim_wrapper.optimizer
    assert (optimizer.type, optimizer.momentum, optimizer.nesterov) == ("SGD", 0.9, True)
    assert optimizer.weight_decay == 1e-4
    assert config.param_scheduler == dict(type="PolyLR", power=0.9)
    actual = [
        {key: value for key, value in loss.items() if key != "type"}
        for loss in config.continual_losses.values()
    ]
    expected = [values for pattern, values in LOSS_SETTINGS.items() if re.fullmatch(pattern, name)]
    assert actual == expected
    assert bool(expected) == (method not in ("finetune", "joint"))


@pytest.mark.parametrize("scenario", CLASSIFICATION_SETTINGS)
def test_the_classification_configs_have_the_published_settings(scenario):
    epochs, batch_size, lr, weight_decay, gcn_lr, weight = CLASSIFICATION_SETTINGS[scenario]
    names = list_configs(f".*/{scenario}(?!-swin).*")
    assert f"vdfd/{scenario}" in names

    for name in names:
        config = load_config(name)

        for schedule in config.schedule.values():
            assert (schedule.epochs, schedule.lr) == (epochs, lr), name
        assert config.train_dataloader.batch_size == batch_size, name
        assert config.optim_wrapper.optimizer.weight_decay == weight_decay, name
        if name.startswith("vdfd"):
            loss = config.continual_losses.vdfd
            assert (loss.gcn_lr, loss.weight) == (gcn_lr, weight), name
