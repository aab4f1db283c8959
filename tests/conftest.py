import os
from pathlib import Path

import pytest
from huggingface_hub import constants

# Bit-for-bit comparisons need the CPU. test_gpu.py gives its own processes the GPU back.
USERS_ENVIRONMENT = dict(os.environ)
os.environ["CUDA_VISIBLE_DEVICES"] = ""

from helpers import (  # noqa: E402
    Cli,
    own_config,
    write_cities,
    write_class_folders,
    write_folder,
    write_voc,
)

import vdfd_seg  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps the class index of the tests' files out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", constants.HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def users_environment():
    return USERS_ENVIRONMENT


@pytest.fixture(scope="session")
def shared():
    """The folder with real images under data/ and the authors' values under reference/."""
    if not os.environ.get("VDFD_TEST_DATA"):
        pytest.skip("VDFD_TEST_DATA does not name the folder of real data and reference values")
    return Path(os.environ["VDFD_TEST_DATA"]).resolve()


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Cli(capsys)


@pytest.fixture
def cities(tmp_path):
    """The demo's three cities, with ten small images each."""
    return write_cities(tmp_path / "cities")


@pytest.fixture
def voc(tmp_path):
    """Small images of four classes in VOC's layout, for `class_config`."""
    return write_voc(tmp_path / "voc")


@pytest.fixture
def folders(tmp_path):
    """Six classes of small images, for `classify`."""
    return write_class_folders(tmp_path / "folders")


@pytest.fixture(scope="session")
def own_run(tmp_path_factory):
    """A folder with `north`, of background, red and green, and the `run` that has learned it."""
    folder = tmp_path_factory.mktemp("own")
    data = write_folder(folder / "north")
    vdfd_seg.train(own_config(folder / "mine.py"), data_root=data, work_dir=folder / "run")
    return folder
