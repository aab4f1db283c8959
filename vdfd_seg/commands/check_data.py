"""Check every image and label of a config, and show its tasks."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

from ..api import experiment_of
from ..errors import UserError
from .shared import add_config_arguments


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print each task's image ids as JSON")
    parser.add_argument("--all", action="store_true", help="list every fault, not a few of a kind")


def run(arguments: Namespace) -> None:
    from ..datasets import BadData
    from ..engine import check_tasks, load_config, make_plan
    from ..evaluation import format_tasks

    with redirect_stdout(sys.stderr):  # mmengine logs to standard output.
        config = load_config(arguments.config, arguments.options, data_root=arguments.data_root)
        experiment = experiment_of(config)
        try:
            plan = make_plan(experiment)
            checked = check_tasks(experiment.catalog, plan, plan.tasks)
        except BadData as error:
            if arguments.all:
                raise UserError(error.listing(len(error.faults))) from error
            raise
    if not arguments.json:
        print(format_tasks(plan))
        print(f"All {checked} images and their labels are usable.")
        return

    def ids(images: list[str]) -> list[str]:
        return [experiment.catalog.id_of(image) for image in images]

    tasks = [
        {"name": task.name, "train": ids(task.train), "eval": ids(plan.scored_after(task.number))}
        for task in plan.tasks
    ]
    published = {"published_eval": ids(plan.published)} if plan.published else {}
    print(json.dumps({"tasks": tasks, **published}))
