"""Every image format of Pillow is listed and read, and a rejection states its actual cause."""

import shutil
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile
from trees import Tree, exif

from vdfd_seg.datasets import images, read_image
from vdfd_seg.datasets.listing import files_in
from vdfd_seg.errors import UserError

PIXELS = np.random.default_rng(0).integers(256, size=(16, 24, 4), dtype=np.uint8)
RGB_PIXELS = PIXELS[..., :3]


@pytest.mark.parametrize("suffix", [".dib", ".jp2", ".pcx", ".ppm", ".qoi", ".sgi", ".tga"])
def test_lossless_image_is_listed_and_read(tmp_path, suffix):
    Image.fromarray(RGB_PIXELS).save(tmp_path / f"image{suffix}")
    for name in ("notes.pdf", "weights.h5", "clip.mpg", "clip.mp4", "figure.eps", "labels.json"):
        (tmp_path / name).write_bytes(b"?")
    assert files_in(tmp_path) == [f"image{suffix}"]
    np.testing.assert_array_equal(read_image(tmp_path / f"image{suffix}"), RGB_PIXELS[..., ::-1])


@pytest.mark.parametrize("stem_suffix", ["", "_mask"])
def test_masks_in_mixed_formats_are_read(cli, stem_suffix):
    tree = Tree("FolderDataset")
    expected = tree.read(cli)
    suffixes = [".bmp", ".gif", ".pgm", ".png", ".tga", ".TIF", ".tiff", ".webp"] * 2
    for path, labels, suffix in zip(tree.masks, tree.labels, suffixes, strict=True):
        path.unlink()
        Image.fromarray(labels).save(
            path.with_name(path.stem + stem_suffix + suffix), lossless=True
        )
    assert tree.read(cli) == expected


def test_png_mask_has_priority_over_other_files_of_its_name(cli):
    tree = Tree("FolderDataset")
    expected = tree.read(cli)
    Image.new("L", (32, 16)).save(tree.masks[0].with_suffix(".bmp"))
    Image.new("L", (32, 16)).save(tree.masks[0].with_name("preview.jpg"))
    assert tree.read(cli) == expected


def test_png_images_in_the_directory_of_their_masks_are_read(cli):
    tree = Tree("FolderDataset")
    expected = tree.read(cli)
    for image_path, mask_path in zip(tree.images, tree.masks, strict=True):
        image_path.rename(image_path.with_suffix(".png"))
        mask_path.rename(image_path.with_name(f"{image_path.stem}_mask.png"))
    option = "{0}_dataloader.dataset.data_prefix.seg_map_path=img_dir/{0}"
    assert tree.read(cli, *map(option.format, ("train", "val"))) == expected


def test_file_in_an_unsupported_format_is_reported(cli):
    tree = Tree("FolderDataset")
    tree.images[0].rename(tree.images[0].with_suffix(".cr2"))
    tree.masks[1].rename(tree.masks[1].with_suffix(".jpg"))
    Image.fromarray(tree.labels[2]).save(tree.masks[2], "WEBP")
    Image.fromarray(tree.labels[3]).save(tree.masks[3], "TIFF", compression="jpeg")
    error = cli.error(*tree.check())
    assert f"the format of {tree.images[0].stem}.cr2" in error
    assert f"the format of {tree.masks[1].stem}.jpg" in error
    assert f"{tree.masks[2]} is a lossy WEBP file" in error
    assert f"{tree.masks[3]} is a JPEG-compressed file" in error


def test_missing_validation_directory_is_reported_for_growing_classes(cli):
    tree = Tree("ADE20KWithBackground")
    shutil.rmtree(tree.root / "images/val")
    assert "There are no validation images in data/images/val" in cli.error(*tree.check())


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_data_band_stored_as_alpha_is_rejected(tmp_path, suffix):
    Image.fromarray(PIXELS).save(path := tmp_path / f"image{suffix}")
    with pytest.raises(UserError, match="has 4 bands"):
        read_image(path)
    Image.fromarray(np.dstack([RGB_PIXELS, PIXELS[..., 3] // 128 * 255])).save(path)
    np.testing.assert_array_equal(read_image(path), RGB_PIXELS[..., ::-1])


@pytest.mark.parametrize("big_tiff", [False, True])
def test_bands_stored_as_tiff_pages_are_rejected_but_overviews_are_not(tmp_path, big_tiff):
    page, path = Image.fromarray(RGB_PIXELS), tmp_path / "image.tif"
    page.save(path, save_all=True, append_images=[page.copy()], big_tiff=big_tiff)
    with pytest.raises(UserError, match="several full-size pages"):
        read_image(path)
    page.save(path, save_all=True, append_images=[page.reduce(2)], big_tiff=big_tiff)
    np.testing.assert_array_equal(read_image(path), RGB_PIXELS[..., ::-1])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("content", [b"II", b"II*\0\xff\xff\0\0", b"II*\0\x08\0\0\0\x05\0\x12\x01"])
def test_malformed_exif_is_ignored(tmp_path, suffix, content):
    path, reference_path = tmp_path / f"image{suffix}", tmp_path / f"reference{suffix}"
    Image.fromarray(RGB_PIXELS).save(path, exif=b"Exif\0\0" + content)
    Image.fromarray(RGB_PIXELS).save(reference_path)
    np.testing.assert_array_equal(read_image(path), read_image(reference_path))


def test_read_error_states_the_cause(tmp_path):
    Image.fromarray(RGB_PIXELS).save(path := tmp_path / "image.bmp")
    contents = {"truncated": path.read_bytes()[:200], "is empty": b"", "its format": b"text"}
    for cause, content in contents.items():
        path.write_bytes(content)
        with pytest.raises(UserError, match=f"cannot be read as an image: .*{cause}"):
            read_image(path)


@pytest.mark.parametrize(
    ("suffix", "owner", "function_name", "error"),
    [
        (".bmp", ImageFile.ImageFile, "load", MemoryError()),
        (".jpg", cv2, "imdecode", cv2.error("(-4:Insufficient memory) Failed to allocate")),
    ],
)
def test_failed_allocation_is_reported_as_lack_of_memory(
    tmp_path, monkeypatch, suffix, owner, function_name, error
):
    def raise_error(*_):
        raise error

    Image.fromarray(RGB_PIXELS).save(path := tmp_path / f"image{suffix}")
    monkeypatch.setattr(owner, function_name, raise_error)
    with pytest.raises(UserError, match="not enough memory"):
        read_image(path)


@pytest.mark.parametrize(("orientation", "copy_count"), [(1, 1), (6, 2)])
def test_conversion_allocates_no_intermediate_copy(tmp_path, monkeypatch, orientation, copy_count):
    monkeypatch.setattr(images, "MAX_PIXELS_PER_STRIP", 10_000)
    pixels = np.tile(RGB_PIXELS, (50, 50, 1))
    Image.fromarray(pixels).save(path := tmp_path / "image.png", exif=exif(orientation))
    tracemalloc.start()
    try:
        actual = read_image(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(actual, np.rot90(pixels[..., ::-1], 1 - copy_count))
    assert peak_bytes < (copy_count + 0.5) * pixels.nbytes


def test_heic_file_is_reported_by_predict(cli, own_run):
    Path("photos").mkdir()
    Path("photos/a.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    Image.new("RGB", (32, 32)).save("photos/b.png")
    error = cli.error("predict", own_run / "run/task_1.pth", "photos", "--out", "out")
    assert "a.HEIC cannot be read as an image: Pillow does not support its format" in error
    assert Path("out/masks/b.png").exists()
