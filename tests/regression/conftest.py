import shutil

import pytest
from released_runs import ARCHIVE


@pytest.fixture(scope="session")
def extracted_archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_1")
    shutil.unpack_archive(ARCHIVE, directory, filter="data")
    return directory


@pytest.fixture
def archive(extracted_archive, tmp_path, monkeypatch):
    """Link the archive's directories into the working directory. Tests copy what they modify."""
    for directory in extracted_archive.iterdir():
        (tmp_path / directory.name).symlink_to(directory)
    monkeypatch.chdir(tmp_path)
