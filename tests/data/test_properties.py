"""Seeded cases against references that are written independently of the product."""

import numpy as np
import pytest
import torch
from mmseg.datasets import LoadAnnotations
from PIL import Image
from trees import reindexed

from vdfd_seg.datasets import LoadMask
from vdfd_seg.datasets.legend import Legend, colour_labels
from vdfd_seg.evaluation.metrics import Accuracy, MeanIoU
from vdfd_seg.scenarios import DomainScenario, LabelScenario, ScenarioError

seeded = pytest.mark.parametrize("random", range(20), indirect=True)


@pytest.fixture
def random(request):
    return np.random.default_rng(request.param)


@seeded
def test_any_classification_split_deals_out_the_order(random):
    first, step, later = random.integers(1, 5), random.integers(1, 4), random.integers(0, 4)
    order = random.permutation(16)[: first + step * later].tolist()
    train, val = ({f"{part}{index}": index % 16 for index in range(50)} for part in "tv")
    scenario = LabelScenario(split=f"{first}-{step}", mode="task-incremental", order=order)

    tasks = scenario.plan(train, val, list("abcdefghijklmnop")).tasks

    groups = np.split(order, range(first, len(order), step))
    for task, group in zip(tasks, groups, strict=True):
        assert task.train == [image for image in train if train[image] in group]
        assert task.held_out == [image for image in val if val[image] in group]
        assert task.outputs(training=True) == {label: order.index(label) for label in group}
    assert tasks[-1].heads == list(map(len, groups))


@pytest.mark.parametrize("count", range(1, 9))
def test_a_split_is_refused_exactly_when_it_does_not_come_out_even(count):
    train, val = ({f"{part}{index}": str(index) for index in range(count)} for part in "tv")
    for first in range(1, 10):
        for step in range(1, 10):
            scenario = DomainScenario(split=f"{first}-{step}")
            if count in (ends := range(first, 99, step)):
                assert len(scenario.plan(train, val, classes=2).tasks) == ends.index(count) + 1
            else:
                with pytest.raises(ScenarioError, match="does not fit"):
                    scenario.plan(train, val, classes=2)


@seeded
def test_any_label_map_gives_mmseg_s_labels_from_ids_and_from_colours(random, tmp_path):
    classes, is_shifted, path = (
        int(random.integers(3, 60)),
        random.random() < 0.5,
        tmp_path / "a.png",
    )
    label_map = dict(enumerate(random.choice([*range(classes), 255], 80).tolist()))
    info = dict(seg_map_path=str(path), reduce_zero_label=is_shifted, label_map=label_map)
    ids = random.choice([*range(80), 255], (9, 7)).astype(np.uint8)
    Image.fromarray(ids).save(path)
    expected = LoadAnnotations()({**info, "seg_fields": []})["gt_seg_map"]

    palette = np.column_stack([random.permutation(200), np.full((200, 2), (201, 202))])[:classes]
    legend = Legend.of(
        info,
        class_names=list(map(str, range(classes))),
        colours=colour_labels(palette.tolist(), []),
    )
    colours = np.uint8([*palette, *[(255, 255, 255)] * (256 - classes)])[expected]
    plain = map(Image.fromarray, (ids, ids.astype(np.uint16), np.dstack([ids] * 3), colours))
    for mask in (*plain, reindexed(colours), reindexed(np.dstack([ids] * 3))):
        mask.save(path)
        read = LoadMask()({**info, "seg_fields": [], "legend": legend})["gt_seg_map"]
        np.testing.assert_array_equal(read, expected)


def tallies(metric, classes, samples):
    metric.dataset_meta = dict(classes=range(classes))
    metric.process(None, samples)
    return np.stack(metric.results)


@seeded
def test_mean_iou_is_that_of_sets_of_pixels(random):
    classes, shape = int(random.integers(2, 12)), (3, 1, 4, 5)
    labels = random.choice([*random.integers(classes, size=4), 255], shape)
    predicted = random.integers(classes, size=shape)
    samples = [
        dict(pred_sem_seg=dict(data=torch.tensor(one)), gt_sem_seg=dict(data=torch.tensor(other)))
        for one, other in zip(predicted, labels, strict=True)
    ]
    expected = {}
    for label in set(labels.flat) - {255}:
        truth = set(np.flatnonzero(labels == label))
        guess = set(np.flatnonzero((predicted == label) & (labels != 255)))
        expected[label] = 100 * len(truth & guess) / len(truth | guess)

    counted = tallies(MeanIoU(), classes, samples)

    per_class = [expected.get(label, np.nan) for label in range(classes)]
    assert MeanIoU.per_class(counted) == pytest.approx(per_class, nan_ok=True)
    assert MeanIoU.score(counted) == pytest.approx(np.mean(list(expected.values())))


@seeded
def test_accuracy_is_the_share_of_equal_pairs(random):
    pairs = random.integers(4, size=(30, 2)).tolist()
    expected = 100 * sum(predicted == label for predicted, label in pairs) / 30
    assert Accuracy.score(tallies(Accuracy(), 4, pairs)) == pytest.approx(expected)
