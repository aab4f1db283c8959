import numpy as np
import pytest
from mmseg.datasets import LoadAnnotations
from PIL import Image

from vdfd_seg.datasets import CentreView, LoadMask, RandomView


def test_missing_data_says_where_to_get_it(cli):
    error = cli.error("train", "vdfd/cityscapes_1-1")
    assert "no training images in data/cityscapes/leftImg8bit/train" in error
    assert "cityscapes-dataset.com" in error


@pytest.mark.parametrize("reduce_zero_label", [False, True])
@pytest.mark.parametrize("label_map", [None, {0: 1, 1: 0, 7: 255, 254: 3}])
def test_masks_load_as_in_mmseg(tmp_path, reduce_zero_label, label_map):
    Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)).save(tmp_path / "mask.png")
    info = dict(
        seg_map_path=str(tmp_path / "mask.png"),
        reduce_zero_label=reduce_zero_label,
        label_map=label_map,
    )
    ours, theirs = (load()({**info, "seg_fields": []}) for load in (LoadMask, LoadAnnotations))
    np.testing.assert_array_equal(ours["gt_seg_map"], theirs["gt_seg_map"])


def columns(width, height):
    """An image and a mask that both hold each pixel's column."""
    mask = np.tile(np.arange(width, dtype=np.uint8), (height, 1))
    return dict(img=np.dstack([mask] * 3), gt_seg_map=mask, seg_fields=["gt_seg_map"])


def test_training_view_is_the_published_one():
    """On Cityscapes' shape, about 76% of the draws fall back to the central 4:3 box."""
    np.random.seed(0)
    views = [RandomView(size=171)(columns(256, 128)) for _ in range(1000)]
    spans = [(view["gt_seg_map"].min(), view["gt_seg_map"].max()) for view in views]
    assert spans.count((42, 212)) / 1000 == pytest.approx(0.76, abs=0.04)
    for view in views[:50]:
        assert view["img"].shape == (171, 171, 3)
        assert np.abs(view["img"][..., 0].astype(int) - view["gt_seg_map"]).max() <= 1


def test_published_view_is_the_middle_half():
    view = CentreView(size=64)(columns(256, 128))
    assert view["ori_shape"] == view["gt_seg_map"].shape == (64, 64)
    assert view["gt_seg_map"][0].tolist() == list(range(65, 192, 2))
