"""Time the data check in CPU seconds, first with an empty index and then again."""

import argparse
import os
import tempfile
import time

from vdfd_seg.datasets import check_files
from vdfd_seg.engine import Experiment, load_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("data_root")
    arguments = parser.parse_args()
    config = load_config(arguments.config, data_root=arguments.data_root)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        for name in ("first", "repeated"):
            catalog = Experiment(config).catalog
            images = [*catalog.train, *catalog.val]
            cpu, wall = time.process_time(), time.perf_counter()
            check_files(catalog, images)
            cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
            print(
                f"{name}: {1000 * cpu / len(images):.2f} ms of CPU an image; "
                f"{len(images)} images in {wall:.2f} s"
            )


if __name__ == "__main__":
    main()
