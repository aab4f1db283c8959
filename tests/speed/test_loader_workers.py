"""Loader workers share the decoded-image cache, although Python's default is not to fork them."""

import sys
from pathlib import Path

import pytest
from helpers import own_config, run, write_folder

from vdfd_seg.datasets.loading import USABLE_CORES

# Like the manual's example, this has no `__main__` guard, which forkserver would need.
TRAINING_SCRIPT = """
import multiprocessing
import os
import vdfd_seg
from vdfd_seg.datasets.cache import DecodedCache

def get_and_log(cache, index, get=DecodedCache.get):
    sample = get(cache, index)
    with open("cache.log", "a") as log:
        print(os.getpid(), index, "miss" if sample is None else "hit", file=log)
    return sample

DecodedCache.get = get_and_log
multiprocessing.get_start_method()  # This sets the default, as any progress bar does.
vdfd_seg.train("config.py", data_root="data", epochs=10)
print(os.getpid())
"""


@pytest.mark.skipif(USABLE_CORES < 2, reason="two loader workers need two cores")
def test_a_worker_reads_the_images_that_another_has_decoded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder("data")
    own_config("config.py", method="finetune", train_dataloader=dict(batch_size=4, num_workers=2))
    Path("script.py").write_text(TRAINING_SCRIPT)
    completed_process = run(sys.executable, "script.py")
    assert completed_process.stderr == ""

    main_pid = completed_process.stdout.split()[-1]
    lookups = [tuple(line.split()) for line in Path("cache.log").read_text().splitlines()]
    lookups = [lookup for lookup in lookups if lookup[0] != main_pid]
    assert len({pid for pid, _, _ in lookups}) == 2
    misses = {(pid, index) for pid, index, outcome in lookups if outcome == "miss"}
    hits = {(pid, index) for pid, index, outcome in lookups if outcome == "hit"}
    assert hits - misses, "no worker has read an image without decoding it itself"
