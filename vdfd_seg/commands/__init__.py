"""`vdfd-seg NAME` and `python tools/NAME.py`. Commands import torch late, so --help is quick."""

import argparse
import os
import re
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from ..errors import Stopped, UserError, describe_error, find_memory_error
from . import (
    adopt,
    check_data,
    compare,
    dist_train,
    export,
    extend,
    predict,
    prepare_camvid,
    prepare_voc,
    test,
    train,
)

COMMANDS = {
    "train": train,
    "dist_train": dist_train,
    "test": test,
    "check_data": check_data,
    "compare": compare,
    "adopt": adopt,
    "extend": extend,
    "predict": predict,
    "export": export,
    "prepare_camvid": prepare_camvid,
    "prepare_voc": prepare_voc,
}
MEMORY_HINT = (
    "Free some memory or raise its limit. Training needs less with a lower batch_size, num_workers "
    "or cache_gigabytes in train_dataloader, and predict with a lower --window or --scale."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="vdfd-seg", description="Continual segmentation without the old images.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        summary = command.__doc__
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        command.add_arguments(subparser)
        subparser.add_argument("--debug", action="store_true", help="show an error's traceback")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    # Read as torch loads. Its C++ side warns at length of a process that has ended, and of a search
    # for unused parameters that finds none.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    try:
        COMMANDS[arguments.command].run(arguments)
    except (Exception, KeyboardInterrupt) as error:
        if not (failure := _describe_failure(error)):
            raise
        message, exit_code = failure
        if arguments.debug:
            traceback.print_exception(error)
        print(message, file=sys.stderr)
        return exit_code
    return 0


def _describe_failure(error: BaseException) -> tuple[str, int] | None:
    """Return the message and the exit code, or None if `error` is a bug."""
    if isinstance(error, Stopped):
        return str(error), error.status
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", 130
    # A UserError that blames a file for a failed allocation is replaced too.
    has_memory_advice = isinstance(error, UserError) and re.search("(of|enough) memory", str(error))
    if not has_memory_advice and (memory_error := find_memory_error(error)):
        reason = describe_error(memory_error).splitlines()[-1]
        return f"error: The command ran out of memory: {reason}\n{MEMORY_HINT}", 1
    if isinstance(error, UserError | OSError):
        # A loader's worker hands its error over with a traceback in front.
        message = re.split(r"^vdfd_seg[\w.]+: ", describe_error(error), flags=re.MULTILINE)[-1]
        return f"error: {message}", 1
    return None
