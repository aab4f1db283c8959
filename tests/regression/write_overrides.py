"""Write the expected values of the runs whose results have changed since format 1's release.

PYTHONPATH=tests OMP_NUM_THREADS=1 python tests/regression/write_overrides.py
"""

import shutil
import tempfile
from contextlib import chdir

from helpers import read_json
from released_runs import (
    ARCHIVE,
    OVERRIDES,
    SHORT_CLASS_TASK_RUNS,
    resume_after_first_task,
    resume_from_snapshot,
)

from vdfd_seg.files import write_json


def main():
    overrides = {}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        shutil.unpack_archive(ARCHIVE, filter="data")
        for name in SHORT_CLASS_TASK_RUNS:
            for resume in (resume_after_first_task, resume_from_snapshot):
                key = f"{name}/{resume.__name__}"
                losses = resume(name, f"runs/{key}")
                class_ious = read_json(f"runs/{key}/results.json")["per_class"][-1]
                overrides[key] = dict(losses=losses, class_ious=class_ious)
    write_json(OVERRIDES, overrides)


if __name__ == "__main__":
    main()
