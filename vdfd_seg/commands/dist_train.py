"""Train on several processes, through torchrun. The config's batch size is their total."""

import logging
import os
from argparse import REMAINDER, ArgumentParser, Namespace

from ..errors import Stopped, UserError, summarize_error
from .shared import positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or a shipped one's name such as vdfd/demo")
    parser.add_argument("processes", metavar="N", type=positive, help="on this node, one a GPU")
    parser.add_argument("flags", nargs=REMAINDER, help="those of train")
    parser.epilog = "On several nodes, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each."


def run(arguments: Namespace) -> None:
    from . import parse

    train = ["train", arguments.config, *arguments.flags, "--launcher", "pytorch"]
    train += ["--debug"] if arguments.debug else []
    arguments.debug = parse(train).debug  # A wrong flag is then named once.

    import torch
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    threads = max(torch.get_num_threads() // arguments.processes, 1)
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    # The processes name their own faults, and torchrun would bury those under its report.
    if not arguments.debug:
        logging.disable(logging.ERROR)
    own = f"--nproc-per-node={arguments.processes}"
    try:
        torchrun.run(torchrun.parse_args([own, *_rendezvous(), "--module", "vdfd_seg", *train]))
    except SignalException as stop:
        raise SystemExit(Stopped(stop.sigval).status) from None
    except ChildFailedError as error:
        for rank, failure in error.failures.items():
            if failure.signal_name() not in ("<N/A>", "SIGTERM"):
                is_killed = failure.signal_name() == "SIGKILL"
                hint = " The kernel sends it when memory runs out." if is_killed else ""
                raise UserError(
                    f"Process {rank} was ended by {failure.signal_name()}.{hint} "
                    "Go on with --resume."
                ) from error
        raise SystemExit(max(error.get_first_failure()[1].exitcode, 1)) from None
    except torch.distributed.DistError as error:
        raise UserError(
            f"The nodes could not meet. Check MASTER_ADDR and PORT: {summarize_error(error)}"
        ) from error


def _rendezvous() -> list[str]:
    """The variables are those of MMSegmentation's script. One node finds a free port itself."""
    variables = os.environ
    if variables.get("NNODES", "1") == "1":
        return ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    if missing := [name for name in ("NODE_RANK", "MASTER_ADDR") if name not in variables]:
        raise UserError(f"NNODES is set, but {missing[0]} is not. Set it on every node.")
    return [
        f"--nnodes={variables['NNODES']}",
        f"--node-rank={variables['NODE_RANK']}",
        f"--master-addr={variables['MASTER_ADDR']}",
        f"--master-port={variables.get('PORT', 29500)}",
    ]
