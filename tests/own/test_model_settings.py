"""A setting of the model takes effect, or is rejected by name before training starts."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import own_config, write_folder
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample

from vdfd_seg.models import ContinualLoss, ContinualSegmentor
from vdfd_seg.scenarios import UNNAMED, VOID, Task

CLASS_WEIGHT = [0.5, 1.0, 2.0, 4.0]
CLASS_SCENARIO = dict(mode="overlapped", order=[["green"], ["red"]])


class UnbiasedLoss(ContinualLoss):
    replaces_task_loss = applies_head_weights = True

    def forward(self, record):
        return {"loss_ce": record.unbiased_cross_entropy()}


def build_model(loss_decode):
    head = dict(type="FCNHead", in_channels=32, channels=4, loss_decode=loss_decode)
    backbone = dict(type="ResNet", depth=18, stem_channels=4, base_channels=4)
    return ContinualSegmentor(num_classes=4, backbone=backbone, decode_head=head).eval()


def begin_task(model, number, class_ids, old_class_count, **fields):
    fields |= dict(name="", train=[], held_out=[], classes=class_ids, old_classes=old_class_count)
    model.begin_task(Task(number=number, **fields))


def compute_loss(model, label_values):
    """Return the model's loss, and the log-probabilities and labels that it is computed from."""
    inputs = torch.randn(1, 3, 48, 48, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor(label_values).repeat(1, 48, 48 // len(label_values))
    terms = model.loss(inputs, [SegDataSample(gt_sem_seg=PixelData(data=labels))])
    log_probabilities = model.observe(inputs, labels).full_logits.log_softmax(dim=1)
    return model.parse_losses(terms)[0], log_probabilities, labels


@pytest.mark.parametrize(("avg_non_ignore", "factor"), [(True, 1), (False, 3 / 4)])
def test_class_weight_is_indexed_by_class_id(avg_non_ignore, factor):
    settings = dict(class_weight=CLASS_WEIGHT, avg_non_ignore=avg_non_ignore)
    model = build_model(dict(type="CrossEntropyLoss", **settings))
    begin_task(model, 1, [0, 3, 1], 0)

    loss, log_probabilities, labels = compute_loss(model, [0, 1, 2, VOID])

    weights = torch.tensor([0.5, 4.0, 1.0])
    expected = F.nll_loss(log_probabilities, labels, weights, ignore_index=VOID)
    torch.testing.assert_close(loss, factor * expected)


@pytest.mark.parametrize(("unlabeled", "old_weight"), [(0, 0.5), (UNNAMED, (0.5 + 4.0) / 2)])
def test_the_unbiased_cross_entropy_applies_the_head_weights(unlabeled, old_weight):
    settings = dict(class_weight=CLASS_WEIGHT, avg_non_ignore=True, loss_weight=3.0)
    model = build_model(dict(type="CrossEntropyLoss", **settings))
    model.use_losses({"unbiased": UnbiasedLoss()} if unlabeled == 0 else {})
    begin_task(model, 1, [0, 3], 0)
    begin_task(model, 2, [0, 3, 2], 2, unlabelled=unlabeled)

    loss, log_probabilities, labels = compute_loss(model, [unlabeled, 2, VOID])

    old_loss = -log_probabilities[:, :2].logsumexp(dim=1)[labels == unlabeled].mean()
    new_loss = -log_probabilities[:, 2][labels == 2].mean()
    expected = 3 * (old_weight * old_loss + 2 * new_loss) / (old_weight + 2)
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize("method", ["vdfd_plus", "mib"])
def test_class_weight_passes_a_task_that_adds_classes(cli, method):
    loss = dict(loss_decode=dict(class_weight=[1, 2, 3]))
    config = own_config(
        "mine.py", method=method, scenario=CLASS_SCENARIO, model=dict(decode_head=loss)
    )
    data = ["--data-root", write_folder("data", counts=(4, 2)), "--work-dir", "run"]
    cli("train", config, *data, "--epochs", 1)
    assert Path("run/task_2.pth").exists()


def get_training_error(cli, options, **config):
    data = ["--data-root", write_folder("data", counts=(4, 2)), "--work-dir", "run"]
    error = cli.error("train", own_config("mine.py", **config), *data, "--cfg-options", *options)
    assert not list(Path("run").glob("*.pth"))
    return error


def test_every_setting_without_effect_is_reported(cli):
    settings = {
        "model.decode_head.ignore_index": 0,
        "model.decode_head.threshold": 0.5,
        "model.decode_head.loss_decode.loss_name": "ce",
        "model.decode_head.loss_decode.class_weight": [1, 2],
        "model.data_preprocessor.seg_pad_val": 0,
        "model.train_cfg": dict(num_points=8),
    }
    error = get_training_error(cli, [f"+{key}={value}" for key, value in settings.items()])
    assert [key for key in settings if key not in error] == []


@pytest.mark.parametrize(
    ("method", "option", "expected"),
    [
        ("vdfd", "sampler={'type':'OHEMPixelSampler'}", "sampler=OHEMPixelSampler"),
        ("mib", "loss_decode={'_delete_':True,'type':'DiceLoss'}", "loss_decode=DiceLoss"),
        ("plop", "loss_decode.class_weight=[1,2,3]", "class_weight=[1, 2, 3]"),
    ],
)
def test_a_head_loss_that_a_later_task_would_drop_is_reported(cli, method, option, expected):
    options = [f"model.decode_head.{option}"]
    error = get_training_error(cli, options, method=method, scenario=CLASS_SCENARIO)
    assert expected in error
    assert f"task 2 continual_losses.{method}" in error


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("model.test_cfg={'mode':'slide','crop_size':(8,8),'stride':(9,9)}", "stride=(9, 9)"),
        ("model.test_cfg.mode=tiled", "'whole' or 'slide'"),
        ("model.decode_head.in_index=7", "IndexError in _transform_inputs"),
        ("train_dataloader.dataset.pipeline.4={'type':'Pad','size':3}", "Loading a trial batch"),
    ],
)
def test_an_error_names_the_step_that_failed(cli, option, expected):
    assert expected in get_training_error(cli, [option])
