"""Time each piece of work beside its baseline, in turn and at one precision, on a CPU or a GPU."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

Line = tuple[str, str, str]  # what was timed, the measurements, and their ratio
CITY, ADE_TASK = 132, 500  # training images: of the mean city, and of a later task of ADE20K 100-5
BATCH_SIZE = 24


def iteration(settings: argparse.Namespace, root: Path) -> Iterator[Line]:
    shape = dict(batch_size=settings.batch_size, size=512)
    entrants = {"stock": ("stock_jobs:iteration", dict(**_plain(19), **shape))}
    for method in ("finetune", "vdfd", "plop", "rcil"):
        entrants[method] = (
            "our_jobs:iteration",
            dict(method=method, options=settings.options, **shape),
        )
    timed = contest(entrants, rounds=settings.rounds, warm_up=2)
    yield _ratio("VDFD iteration, 20 old tasks / fine-tuning", timed["vdfd"], timed["finetune"])
    yield _ratio("stock fine-tuning iteration / VDFD", timed["stock"], timed["vdfd"])
    yield _ratio("PLOP iteration / fine-tuning", timed["plop"], timed["finetune"])
    yield _ratio("RCIL iteration / fine-tuning", timed["rcil"], timed["finetune"])
    for name in ("vdfd", "plop", "rcil", "stock"):
        ours, plain = timed[name].peak_bytes / 1e9, timed["finetune"].peak_bytes / 1e9
        yield (
            f"peak memory, {name} / fine-tuning",
            f"{ours:.2f} / {plain:.2f} GB",
            f"{ours / plain:.3f}",
        )


def classification(settings: argparse.Namespace, root: Path) -> Iterator[Line]:
    entrants = {m: ("our_jobs:classification", dict(method=m)) for m in ("finetune", "vdfd")}
    timed = contest(entrants, rounds=4 * settings.rounds, warm_up=3)
    yield _ratio(
        "CIFAR VDFD iteration, 20 old tasks / fine-tuning", timed["vdfd"], timed["finetune"]
    )


def plus(settings: argparse.Namespace, root: Path) -> Iterator[Line]:
    shape = dict(batch_size=settings.batch_size, size=512, options=settings.options)
    methods = ("vdfd_plus", "finetune")
    entrants = {method: ("our_jobs:iteration", dict(method=method, **shape)) for method in methods}
    timed = contest(entrants, rounds=settings.rounds, warm_up=2)
    yield _ratio("VDFD+ iteration, 20 old tasks / fine-tuning", *timed.values())
    kept, network = (size / 1e6 for size in memory_after_21_cities())
    sizes = f"{kept:.1f} / {network:.1f} MB"
    yield "VDFD+ memory after 21 tasks / the network", sizes, f"{kept / network:.3f}"
    entrants = {str(classes): ("our_jobs:refit", dict(classes=classes)) for classes in (19, 151)}
    for classes, timing in contest(entrants, rounds=1, warm_up=0).items():
        yield f"refitting the classifier, {classes} classes", f"{timing.seconds:.1f} s", ""


def loading(settings: argparse.Namespace, root: Path) -> Iterator[Line]:
    write_city(root, images=24, height=1024, classes=19)
    files = dict(root=str(root), size=512)
    entrants = {name: (f"{name}_jobs:loading", files) for name in ("stock", "our")}
    timed = contest(entrants, rounds=5, warm_up=1)
    yield _ratio("loading 24 views of 2048x1024 PNGs, stock / ours", timed["stock"], timed["our"])


def evaluation(settings: argparse.Namespace, root: Path) -> Iterator[Line]:
    images = 100 if settings.has_gpu else 3
    write_city(root, images=images, height=1024, classes=19, part="val")
    files = dict(root=str(root), size=512, workers=settings.workers)
    entrants = dict(
        stock=("stock_jobs:evaluation", dict(**_plain(19), **files)),
        our=("our_jobs:evaluation", files),
    )
    timed = contest(entrants, rounds=3, warm_up=1)
    yield _ratio(f"scoring {images} whole images, stock / ours", timed["stock"], timed["our"])


def task(settings: argparse.Namespace, root: Path) -> Iterator[Line]:
    recipe = _recipe(settings, root, CITY, classes=19)
    entrants = dict(
        stock=("stock_jobs:task", dict(**_plain(19), **recipe)),
        our=("our_jobs:task", dict(classes=19, options=settings.options, **recipe)),
    )
    timed = contest(entrants, rounds=1, warm_up=0)
    stock, ours = (_at_epochs(50, settings.epochs, one) for one in timed.values())
    yield _ratio("a later Cityscapes task of 50 epochs, stock / VDFD", stock, ours)
    yield from _compression("Cityscapes", ours)
    one_batch = dict(**_plain(19), batch_size=8, size=settings.size)
    (full,) = contest(
        {"": ("stock_jobs:backward_per_class", one_batch)}, rounds=1, warm_up=1
    ).values()
    full, own = full.seconds * CITY / 8, ours.details["compression"]
    yield (
        "a backward pass per class / gradient pass",
        f"{full:.1f} / {own:.1f} s",
        f"{full / own:.3f}",
    )


def ade20k(settings: argparse.Namespace, root: Path) -> Iterator[Line]:
    epochs = max(settings.epochs // 5, 1)
    recipe = _recipe(settings, root, ADE_TASK, classes=151) | dict(epochs=epochs, classes=151)
    options = [*settings.options, "custom_hooks.0.samples=8"]  # as its configs have it
    entrant = "our_jobs:task", dict(options=options, **recipe)
    (ours,) = contest({"": entrant}, rounds=1, warm_up=0).values()
    yield from _compression("ADE20K", _at_epochs(60, epochs, ours))


def start(settings: argparse.Namespace, root: Path) -> Iterator[Line]:
    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "vdfd_seg", "train", "--help"], check=True, capture_output=True
        )
        seconds.append(time.perf_counter() - began)
    yield "--help", f"{statistics.median(seconds):.2f} s", ""


def _plain(classes: int) -> dict:
    return dict(zip(("model", "dtype"), plain_model(classes), strict=True))


def _recipe(settings: argparse.Namespace, root: Path, images: int, classes: int) -> dict:
    write_city(root, images=images, height=2 * settings.size, classes=classes)
    sizes = dict(size=settings.size, batch_size=BATCH_SIZE, epochs=settings.epochs)
    return dict(root=str(root), workers=settings.workers, **sizes)


def _at_epochs(wanted: int, run: int, timing: "Timing") -> "Timing":
    """Only the training grows with the epochs."""
    more = timing.details["training"] * (wanted / run - 1)
    return Timing(timing.seconds + more, timing.peak_bytes, timing.details)


def _compression(name: str, timing: "Timing") -> Iterator[Line]:
    own, whole = timing.details["compression"], timing.seconds
    yield f"gradient pass / its {name} task", f"{own:.1f} / {whole:.1f} s", f"{own / whole:.3f}"
    yield f"set-up between two {name} tasks", f"{timing.details['set_up']:.2f} s", ""


def _ratio(name: str, first: "Timing", second: "Timing") -> Line:
    return (
        name,
        f"{first.seconds:.3f} / {second.seconds:.3f} s",
        f"{first.seconds / second.seconds:.3f}",
    )


ROWS = {
    row.__name__: row
    for row in (iteration, classification, plus, loading, evaluation, task, ade20k, start)
}


def main() -> None:
    has_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="On a GPU the sizes are the paper's."
    )
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; default: all"
    )
    parser.add_argument(
        "--batch-size", type=int, default=BATCH_SIZE if has_gpu else 2, help="of iteration"
    )
    parser.add_argument("--rounds", type=int, default=50 if has_gpu else 10, help="of iteration")
    parser.add_argument(
        "--size", type=int, default=512 if has_gpu else 128, help="of a task's views"
    )
    parser.add_argument(
        "--epochs", type=int, default=50 if has_gpu else 4, help="that a task is run for"
    )
    parser.add_argument("--workers", type=int, default=8 if has_gpu else 0)
    parser.add_argument("--cfg-options", dest="options", nargs="+", default=[], help="for our side")
    settings = parser.parse_args(namespace=argparse.Namespace(has_gpu=has_gpu))
    device = torch.cuda.get_device_name() if has_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{device}, {plain_model(19)[1]}, torch {torch.__version__}")
    for name in settings.rows or ROWS:
        with tempfile.TemporaryDirectory() as folder:
            for line in ROWS[name](settings, Path(folder)):
                print("{:52}{:>24}{:>9}".format(*line), flush=True)


if __name__ == "__main__":
    # Only here, since each contestant's process runs this file, and the baselines must stay stock.
    import torch
    from our_jobs import memory_after_21_cities, plain_model

    # isort: split
    from contest import Timing, contest
    from inputs import write_city

    main()
