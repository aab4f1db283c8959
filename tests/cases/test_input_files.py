"""An ordinary input file works, and gives the same result as its canonical equivalent."""

import shutil
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import safetensors.torch
from case_support import (
    assert_refusal,
    assert_same_result,
    assert_success,
    have_equal_weights,
    list_masks,
    load_checkpoint,
    make_config,
    make_mmseg_config,
    make_sample,
    read_class_scores,
    read_pixels,
    read_results,
    run_command,
    run_setup_command,
    train_cityscapes_task,
    train_first_task,
    write_cityscapes_dataset,
    write_config,
    write_dataset,
    write_sample,
)
from PIL import Image


def make_image(height=32, width=48):
    return Image.fromarray(make_sample(np.random.default_rng(7), height=height, width=width)[0])


def make_unet_config():
    """Return a config whose backbone requires a height and a width that are divisible by 4."""
    config = make_mmseg_config()
    config["model"]["backbone"] = dict(
        type="UNet",
        base_channels=4,
        num_stages=3,
        strides=(1, 1, 1),
        enc_num_convs=(1, 1, 1),
        enc_dilations=(1, 1, 1),
        dec_num_convs=(1, 1),
        dec_dilations=(1, 1),
        downsamples=(True, True),
    )
    config["model"]["decode_head"]["in_channels"] = 4
    return config


def write_multiband_tiff(path, pixels, color_band_count):
    """Write an uncompressed TIFF. Bands after `color_band_count` are unspecified extra samples."""
    height, width, band_count = pixels.shape
    strip = pixels.tobytes()
    tags = {
        256: [width],
        257: [height],
        258: [8 * pixels.itemsize] * band_count,  # BitsPerSample
        259: [1],  # Compression: none
        262: [2 if color_band_count == 3 else 1],  # PhotometricInterpretation
        273: [8],  # StripOffsets
        277: [band_count],  # SamplesPerPixel
        278: [height],  # RowsPerStrip
        279: [len(strip)],  # StripByteCounts
        284: [1],  # PlanarConfiguration: interleaved
        338: [0] * (band_count - color_band_count),  # ExtraSamples
    }
    entries, arrays = b"", b""
    array_offset = 8 + len(strip) + 2 + 12 * len(tags) + 4
    for tag, values in tags.items():
        field = struct.pack(f"<{len(values)}H", *values)
        if len(field) > 4:
            arrays, field = arrays + field, struct.pack("<I", array_offset + len(arrays))
        entries += struct.pack("<HHI", tag, 3, len(values)) + field.ljust(4, b"\0")
    header = b"II*\0" + struct.pack("<I", 8 + len(strip))
    path.write_bytes(header + strip + struct.pack("<H", len(tags)) + entries + bytes(4) + arrays)


@pytest.mark.parametrize("suffix", [".tif", ".bmp"])
def test_train_reads_masks_in_lossless_formats(suffix):
    train_first_task()
    for path in list_masks("north"):
        Image.fromarray(read_pixels(path)).save(path.with_suffix(suffix))
        path.unlink()

    assert_success(run_command("train config.py --work-dir run"))
    assert_same_result("run/task_1.pth", "first/task_1.pth")


def test_train_reads_name_mask_png_in_the_image_directory():
    train_first_task()
    config = make_config(data_root="flat")
    for split in ("train", "val"):
        shutil.copytree(f"north/img_dir/{split}", f"flat/{split}")
        for path in Path("north/ann_dir", split).iterdir():
            shutil.copy(path, f"flat/{split}/{path.stem}_mask.png")
        data_prefix = dict(img_path=split, seg_map_path=split)
        config[f"{split}_dataloader"]["dataset"] = dict(data_prefix=data_prefix)
    write_config("flat.py", config)

    assert_success(run_command("train flat.py --work-dir run"))
    assert_same_result("run/task_1.pth", "first/task_1.pth")


def test_extend_reads_the_cityscapes_layout_of_the_checkpoint():
    train_cityscapes_task()
    write_cityscapes_dataset("south", "bremen", seed=1)

    assert_success(run_command("extend first/task_1.pth --data-root south --work-dir extended"))
    scored = {name for name, iou in read_class_scores("extended").items() if iou is not None}
    assert scored == {"road", "sky", "car"}


def test_train_scores_an_image_whose_size_is_not_divisible_by_the_stride():
    """Only the 50x70 validation image contains `weed`, so that class is scored only with it."""
    write_dataset("north", class_ids=[1])
    rng = np.random.default_rng(1)
    write_sample("north", "train/0100.jpg", *make_sample(rng))
    write_sample("north", "val/0101.jpg", *make_sample(rng, height=50, width=70))
    write_config("config.py", make_unet_config())

    assert_success(run_command("train config.py --work-dir run"))
    assert read_class_scores("run")["weed"] is not None


def test_predict_segments_an_image_whose_size_is_not_divisible_by_the_stride():
    write_dataset("north")
    write_config("config.py", make_unet_config())
    run_setup_command("train config.py --work-dir first")
    make_image(50, 70).save("photo.png")

    assert_success(run_command("predict first/task_1.pth photo.png --out predicted"))
    assert read_pixels("predicted/masks/photo.png").shape == (50, 70)


def test_predict_segments_an_image_with_an_extreme_aspect_ratio():
    train_first_task()
    Path("photos").mkdir()
    make_image().resize((4000, 2)).save("photos/a.png")
    make_image().save("photos/b.png")

    assert_success(run_command("predict first/task_1.pth photos --out predicted"))
    shapes = [read_pixels(f"predicted/masks/{stem}.png").shape for stem in "ab"]
    assert shapes == [(2, 4000), (32, 48)]


def test_predict_segments_jfif_avif_and_gif_images_in_a_directory():
    train_first_task()
    Path("photos").mkdir()
    for name in ("a.jpg", "b.jfif", "c.avif", "d.gif"):
        make_image().save(f"photos/{name}")

    assert_success(run_command("predict first/task_1.pth photos --out predicted"))
    assert sorted(path.stem for path in Path("predicted/masks").glob("*.png")) == list("abcd")


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_train_reads_images_with_malformed_exif(suffix):
    for data_root, exif in (("north", b"Exif\0\0invalid header"), ("without_exif", b"")):
        write_dataset(data_root, suffix=suffix)
        for path in Path(data_root, "img_dir").rglob(f"*{suffix}"):
            Image.fromarray(read_pixels(path)).save(path, exif=exif, dpi=(72, 72))
    write_config("config.py", make_config())

    assert_success(run_command("train config.py --work-dir run"))
    run_setup_command("train config.py --data-root without_exif --work-dir reference")
    assert_same_result("run/task_1.pth", "reference/task_1.pth")


def test_predict_treats_xmp_orientation_as_the_exported_pipeline_does():
    """An exported model reads files with OpenCV, and is documented to give predict's masks."""
    train_first_task()
    xmp = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    make_image().save("photo.jpg", xmp=xmp)

    assert_success(run_command("predict first/task_1.pth photo.jpg --out predicted"))
    assert read_pixels("predicted/masks/photo.png").shape == cv2.imread("photo.jpg").shape[:2]


def test_train_does_not_discard_a_fourth_data_band():
    write_dataset("rgb", suffix=".tif")
    shutil.copytree("rgb", "north")
    rng = np.random.default_rng(1)
    for path in Path("north/img_dir").rglob("*.tif"):
        pixels = np.dstack([read_pixels(path), rng.integers(0, 256, (32, 32), np.uint8)])
        write_multiband_tiff(path, pixels, color_band_count=3)
    write_config("config.py", make_config())

    result = run_command("train config.py --work-dir run")

    if result.exit_code:
        assert_refusal(result, "band", "channel")
    else:
        run_setup_command("train config.py --data-root rgb --work-dir reference")
        is_discarded = have_equal_weights("run/task_1.pth", "reference/task_1.pth")
        assert not is_discarded, "The fourth band has no effect on the weights."


def test_valid_six_band_tiff_is_read_or_refused_for_its_band_count():
    write_dataset("north", suffix=".tif")
    rng = np.random.default_rng(1)
    for path in Path("north/img_dir").rglob("*.tif"):
        pixels = rng.integers(0, 2**16, (32, 32, 6), np.uint16)
        write_multiband_tiff(path, pixels, color_band_count=1)
    write_config("config.py", make_config())

    result = run_command("train config.py --work-dir run")

    if result.exit_code:
        assert_refusal(result, "band", "channel")
    else:
        assert read_results("run")["final"] is not None


def test_pretrained_accepts_a_downloaded_hub_directory():
    train_first_task()
    weights = {
        name.removeprefix("backbone."): tensor.contiguous()
        for name, tensor in load_checkpoint("first/task_1.pth")["state_dict"].items()
        if name.startswith("backbone.")
    }
    Path("snapshot").mkdir()
    Path("snapshot/config.json").write_text('{"architecture": "resnet18"}')
    safetensors.torch.save_file(weights, "snapshot/model.safetensors")
    run_setup_command(
        "train config.py --work-dir reference "
        "--cfg-options model.pretrained=snapshot/model.safetensors"
    )

    result = run_command("train config.py --work-dir run --cfg-options model.pretrained=snapshot")

    assert_success(result)
    assert_same_result("run/task_1.pth", "reference/task_1.pth")
