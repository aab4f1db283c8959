"""The demo, the scripts and the built package, as a new user meets them."""

import os
import re
import shutil
import sys

import pytest
from helpers import REPOSITORY, read_json, run


def test_the_demo_shows_forgetting(tmp_path):
    config = REPOSITORY / "configs/finetune/demo.py"
    done = run(sys.executable, REPOSITORY / "tools/train.py", config, cwd=tmp_path)
    matrix = read_json(tmp_path / "work_dirs/finetune/demo/results.json")["matrix"]
    assert matrix[0][0] > 70
    assert matrix[-1][0] < matrix[0][0] - 30
    assert done.stderr == ""


@pytest.mark.parametrize("script", sorted(REPOSITORY.glob("tools/*.py")), ids=lambda p: p.stem)
def test_help_does_not_wait_for_torch(script):
    done = run(sys.executable, "-X", "importtime", script, "--help")
    assert done.stdout.startswith(f"usage: vdfd-seg {script.stem}")
    assert "torch" not in done.stderr


def build_wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", source)
    (wheel,) = source.glob("dist/*.whl")
    return wheel


def create_git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Test"]):
        run(*git, *arguments)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("create_requirement", [build_wheel, create_git_url])
def test_a_pip_install_runs_the_demo_outside_the_checkout(tmp_path, create_requirement):
    source, site = tmp_path / "source", tmp_path / "site"
    ignored = shutil.ignore_patterns(".*", "build", "data", "dist", "work_dirs", "*.egg-info")
    shutil.copytree(REPOSITORY, source, ignore=ignored)
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    run(sys.executable, "-m", "pip", "install", *flags, create_requirement(source))
    shutil.rmtree(source)

    settings = dict(cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
    where = run(sys.executable, "-c", "import vdfd_seg; print(vdfd_seg.__file__)", **settings)
    assert where.stdout.startswith(str(site))
    run(site / "bin/vdfd-seg", "train", "vdfd/demo", "--epochs", 1, **settings)
    assert len(read_json(tmp_path / "work_dirs/vdfd/demo/results.json")["curve"]) == 3


def test_the_lock_file_names_only_pypi():
    hosts = re.findall(r"\w+://([^/]*)", (REPOSITORY / "uv.lock").read_text())
    assert set(hosts) == {"pypi.org", "files.pythonhosted.org"}
