"""Score a checkpoint on the held-out images of the tasks that it has learned."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from pathlib import Path

from ..api import score
from .shared import add_config_arguments, add_launcher_arguments


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint", type=Path, help="a run's task_N.pth")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    add_launcher_arguments(parser)


def run(arguments: Namespace) -> None:
    from ..engine import launched
    from ..evaluation import format_scores

    # mmengine logs to standard output.
    with redirect_stdout(sys.stderr), launched(arguments.launcher, arguments.timeout) as is_main:
        settings = dict(data_root=arguments.data_root, options=arguments.options)
        scores, checkpoint = score(arguments.config, arguments.checkpoint, **settings)
    if not is_main:
        return
    metric, tasks, classes = checkpoint.results.metric, checkpoint.results.tasks, checkpoint.classes
    if arguments.json:
        print(
            json.dumps({"metric": metric, "tasks": tasks, "classes": classes, **scores.to_json()})
        )
    else:
        print(format_scores(scores, metric, tasks, classes))
