import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from scipy.sparse import csc_matrix

VOC_ROOT, SBD_ROOT = "VOCdevkit/VOC2012", "benchmark_RELEASE/dataset"
VOC_TAR, SBD_TAR = "VOCtrainval_11-May-2012.tar", "benchmark.tgz"
ROOT = Path("data", VOC_ROOT)
LIST = "ImageSets/Segmentation/train_aug.txt"
VOC_LISTS = {"train": ["2009_both", "2007_voc"], "val": ["2007_val", "2008_val", "2010_val"]}
# As in the real lists, both of SBD's hold validation images of VOC.
SBD_LISTS = {"train": ["2011_sbd", "2008_val", "2009_both"], "val": ["2008_sbd", "2010_val"]}
VOC_LABELS = np.array([[0, 255, 1], [0, 255, 15]], np.uint8)
SBD_LABELS = np.array([[0, 20, 20], [3, 0, 0]], np.uint8)
EXPECTED = {
    "2007_voc": VOC_LABELS,
    "2008_sbd": SBD_LABELS,
    "2009_both": VOC_LABELS,
    "2011_sbd": SBD_LABELS,
}


def encode(image, kind):
    image.save(content := io.BytesIO(), kind)
    return content.getvalue()


def mat(labels, variable="GTcls"):
    boundaries = np.empty((20, 1), object)
    boundaries.fill(csc_matrix(labels > 0))
    fields = dict(Boundaries=boundaries, Segmentation=labels, CategoriesPresent=np.unique(labels))
    savemat(content := io.BytesIO(), {variable: fields}, do_compression=True)
    return content.getvalue()


def id_lists(folder, lists):
    return {f"{folder}/{part}.txt": "\n".join([*ids, ""]).encode() for part, ids in lists.items()}


def every_id(lists):
    return lists["train"] + lists["val"]


@pytest.fixture
def voc():
    """The archive's files by name, in its order."""
    photo = encode(Image.new("RGB", (3, 2)), "jpeg")
    mask = Image.fromarray(VOC_LABELS)
    mask.putpalette(bytes(range(256)) * 3)
    files = id_lists(f"{VOC_ROOT}/ImageSets/Segmentation", VOC_LISTS)
    files |= id_lists(f"{VOC_ROOT}/ImageSets/Main", SBD_LISTS)
    for name in every_id(VOC_LISTS) + every_id(SBD_LISTS):
        files[f"{VOC_ROOT}/JPEGImages/{name}.jpg"] = photo
    for name in every_id(VOC_LISTS):
        files[f"{VOC_ROOT}/SegmentationClass/{name}.png"] = encode(mask, "png")
    return files


@pytest.fixture
def sbd():
    files = {f"{SBD_ROOT}/cls/{name}.mat": mat(SBD_LABELS) for name in every_id(SBD_LISTS)}
    files[f"{SBD_ROOT}/inst/2008_sbd.mat"] = mat(SBD_LABELS // 3, "GTinst")
    files |= id_lists(SBD_ROOT, SBD_LISTS)
    demo = "benchmark_RELEASE/benchmark_code_RELEASE/demo/datadir"
    files[f"{demo}/cls/2008_sbd.mat"] = mat(SBD_LABELS * 0)
    return files | id_lists(demo, {"train": ["2008_sbd"], "val": ["2008_sbd"]})


def pack(archive, files, links=()):
    with tarfile.open(archive, "w:gz" if archive.endswith("gz") else "w") as members:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(target)
            members.addfile(link)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            members.addfile(member, io.BytesIO(content))
    return archive


def unpack(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)
    return Path(folder)


def cut(archive, size):
    Path(archive).write_bytes(Path(archive).read_bytes()[:size])


def files_in(folder="."):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def refusal(cli, *arguments):
    """The message of a run that must fail and change no file."""
    before = files_in()
    message = cli.error("prepare_voc", *arguments)
    assert files_in() == before
    return message


def assert_augmented(root):
    assert (root / LIST).read_text() == "2007_voc\n2008_sbd\n2009_both\n2011_sbd\n"
    masks = {path.stem: path for path in (root / "SegmentationClassAug").iterdir()}
    assert masks.keys() == EXPECTED.keys()
    for name, labels in EXPECTED.items():
        with Image.open(masks[name]) as mask:
            assert np.array_equal(mask, labels)


def test_archives_become_a_data_root_without_validation_images_in_training(cli, voc, sbd):
    printed = cli("prepare_voc", pack(VOC_TAR, voc), pack(SBD_TAR, sbd))
    assert f"4 training images to {ROOT}." in printed
    assert "official downloads give 10,582" in printed
    assert_augmented(ROOT)
    originals = {name: content for name, content in voc.items() if "/Main/" not in name}
    written = files_in("data")
    assert originals.items() <= written.items()
    assert len(written) == len(originals) + len(EXPECTED) + 1


def test_masks_have_the_colours_of_voc(cli, voc, sbd):
    cli("prepare_voc", pack(VOC_TAR, voc), pack(SBD_TAR, sbd), "--out", "sets")
    with Image.open(f"sets/{VOC_ROOT}/SegmentationClassAug/2008_sbd.png") as mask:
        colours = np.reshape(mask.getpalette(), (256, 3))
    aeroplane, person, monitor, void = [128, 0, 0], [192, 128, 128], [0, 64, 128], [224, 224, 192]
    assert colours[[1, 15, 20, 255]].tolist() == [aeroplane, person, monitor, void]


def test_an_image_in_both_lists_of_voc_stays_out_of_training(cli, voc, sbd):
    voc[f"{VOC_ROOT}/ImageSets/Segmentation/train.txt"] += b"2007_val\r\n"
    cli("prepare_voc", pack(VOC_TAR, voc), pack(SBD_TAR, sbd))
    assert_augmented(ROOT)


@pytest.mark.parametrize(
    ("voc_level", "sbd_level"), [("", ""), ("VOCdevkit", "benchmark_RELEASE"), (VOC_ROOT, SBD_ROOT)]
)
def test_an_unpacked_voc_gains_only_the_two_additions(cli, voc, sbd, voc_level, sbd_level):
    printed = cli("prepare_voc", unpack("voc", voc) / voc_level, unpack("sbd", sbd) / sbd_level)
    assert f"to {Path('voc', VOC_ROOT)}." in printed
    assert_augmented(Path("voc", VOC_ROOT))
    assert voc.items() <= files_in("voc").items()
    assert len(files_in()) == len(voc) + len(sbd) + len(EXPECTED) + 1


def test_out_must_agree_with_an_unpacked_voc(cli, voc, sbd):
    sources = unpack("voc", voc), pack(SBD_TAR, sbd)
    assert "Leave out --out" in refusal(cli, *sources, "--out", "elsewhere")
    cli("prepare_voc", *sources, "--out", "voc")
    assert_augmented(Path("voc", VOC_ROOT))


@pytest.mark.parametrize("own_file", [LIST, "SegmentationClassAug/2008_sbd.png"])
def test_nothing_is_overwritten(cli, voc, sbd, own_file):
    unpack("data", voc | {f"{VOC_ROOT}/{own_file}": b"the user's"})
    pack(SBD_TAR, sbd)
    assert f"already has {own_file.partition('/')[0]}" in refusal(cli, "data", SBD_TAR)
    assert f"{ROOT} is not empty" in refusal(cli, pack(VOC_TAR, voc), SBD_TAR)


@pytest.mark.parametrize(
    ("sources", "cause", "fix"),
    [
        ((SBD_TAR, VOC_TAR), "swapped", VOC_TAR),
        (("sbd", "voc"), "swapped", VOC_TAR),
        ((VOC_TAR, VOC_TAR), f"{VOC_TAR} lacks {SBD_ROOT}/train.txt", SBD_TAR),
        (("voc", "voc"), f"voc lacks {SBD_ROOT}/train.txt", SBD_TAR),
        ((VOC_TAR, "page.tgz"), "page.tgz is cut short or is no tar archive", SBD_TAR),
        ((VOC_TAR, "typo.tgz"), "typo.tgz does not exist", SBD_TAR),
    ],
)
def test_wrong_downloads_are_named(cli, voc, sbd, sources, cause, fix):
    pack(VOC_TAR, voc)
    pack(SBD_TAR, sbd)
    unpack("voc", voc)
    unpack("sbd", sbd)
    Path("page.tgz").write_text("<html>404 Not Found</html>")
    message = refusal(cli, *sources)
    assert cause in message
    assert f"give a complete download of {fix}" in message


@pytest.mark.parametrize(
    ("place", "cause"),
    [("offset_data", "is cut short"), ("offset", "SegmentationClass/2010_val.png")],
    ids=["inside a file", "between two files"],
)
def test_a_truncated_voc_is_refused(cli, voc, sbd, place, cause):
    with tarfile.open(pack(VOC_TAR, voc)) as members:
        last = members.getmembers()[-1]
    cut(VOC_TAR, getattr(last, place))
    assert cause in refusal(cli, VOC_TAR, pack(SBD_TAR, sbd))


def test_a_truncated_sbd_is_refused(cli, voc, sbd):
    cut(pack(SBD_TAR, sbd), Path(SBD_TAR).stat().st_size // 2)
    assert f"complete download of {SBD_TAR}" in refusal(cli, unpack("voc", voc), SBD_TAR)


@pytest.mark.parametrize(
    "name", ["JPEGImages/2011_sbd.jpg", "SegmentationClass/2009_both.png", "cls/2008_sbd.mat"]
)
def test_a_missing_file_is_named(cli, voc, sbd, name):
    voc.pop(f"{VOC_ROOT}/{name}", None)
    sbd.pop(f"{SBD_ROOT}/{name}", None)
    assert f"It lacks:\n  - {name}\n" in refusal(cli, unpack("voc", voc), pack(SBD_TAR, sbd))


@pytest.mark.parametrize(
    "content",
    [b"", mat(SBD_LABELS)[:200], mat(SBD_LABELS, "GTinst")],
    ids=["empty", "cut short", "instances"],
)
def test_a_damaged_mask_is_named(cli, voc, sbd, content):
    sbd[f"{SBD_ROOT}/cls/2011_sbd.mat"] = content
    message = refusal(cli, unpack("voc", voc), pack(SBD_TAR, sbd))
    assert f"cls/2011_sbd.mat in {SBD_TAR} is not a mask" in message


def test_members_cannot_leave_the_data_root(cli, voc, sbd, tmp_path):
    outside = unpack(tmp_path / "outside", {"own.jpg": b"the user's"})
    strays = [f"{outside}/new.jpg", f"{VOC_ROOT}/JPEGImages/../../../../../outside/new.jpg"]
    links = [
        (f"{VOC_ROOT}/SegmentationClass", outside),
        (f"{VOC_ROOT}/JPEGImages/2007_voc.jpg", outside / "own.jpg"),
    ]
    pack(VOC_TAR, voc | dict.fromkeys(strays, b"stray"), links)
    cli("prepare_voc", VOC_TAR, pack(SBD_TAR, sbd))
    assert_augmented(ROOT)
    assert list(tmp_path.rglob("new.jpg")) == []
    assert files_in(outside) == {"own.jpg": b"the user's"}


def test_real_masks_keep_their_labels_and_colours(cli, shared):
    root = unpack("VOC2012", files_in(shared / "data" / VOC_ROOT))
    cli("prepare_voc", root, unpack("sbd", id_lists(SBD_ROOT, {"train": [], "val": []})))
    train = (root / "ImageSets/Segmentation/train.txt").read_text().split()
    assert (root / LIST).read_text().split() == sorted(train)
    for name in train:
        with (
            Image.open(root / f"SegmentationClass/{name}.png") as original,
            Image.open(root / f"SegmentationClassAug/{name}.png") as written,
        ):
            assert np.array_equal(written, original)
            assert written.getpalette() == original.getpalette()
