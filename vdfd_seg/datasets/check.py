"""Reads every file that a run needs before it starts, and names all the bad ones at once."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from ..files import is_directory, is_file
from .catalog import Catalog
from .faults import BadData, BadImage, Fault, Kind
from .images import verify_file
from .index import Content
from .loading import USABLE_CORES


@dataclass
class Inspection:
    good: dict[str, Content] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)


def check_files(catalog: Catalog, images: Iterable[str]) -> None:
    if faults := inspect_files(catalog, images).faults:
        raise BadData(faults)


def inspect_files(catalog: Catalog, images: Iterable[str]) -> Inspection:
    """Files that have passed before are not read again."""
    found, index = Inspection(), catalog.index
    unread: dict[str, str] = {}
    group_files = cache(_group_files_by_stem)
    for image in dict.fromkeys(images):
        if faults := _faults_of_names(catalog, image, group_files):
            found.faults += faults
        elif not (files := catalog.files_of(image)):
            found.good[image] = catalog.read_content(image)
        else:
            version = index.version_of(files, catalog.reading_of(image))
            if content := index.get(image, version):
                found.good[image] = content
            else:
                unread[image] = version

    pool = ThreadPoolExecutor(USABLE_CORES)  # The decoders release the GIL.
    try:
        for image, outcome in zip(unread, pool.map(partial(_read, catalog), unread), strict=True):
            if isinstance(outcome, Content):
                found.good[image] = outcome
                index.put(image, unread[image], outcome)
            else:
                found.faults += outcome
    finally:  # An interrupted check keeps what it has read.
        pool.shutdown(cancel_futures=True)
        index.save()
    return found


def _faults_of_names(
    catalog: Catalog, image: str, group_files: Callable[[Path], Mapping[str, list[Path]]]
) -> list[Fault]:
    if not catalog.lists(image):
        path = catalog.root / image
        if is_file(path):
            text = f"{path} exists, but the config's datasets do not list it. Check the config."
        else:
            text = f"{path} is missing. Restore it, or correct --data-root."
        return [Fault(Kind.MISSING, text)]
    files, faults = catalog.files_of(image), []
    existing_files = list(filter(is_file, files))
    for file in (file for file in files if file not in existing_files):
        if others := [p for p in group_files(file.parent).get(file.stem, ()) if p not in files]:
            hint = f"The reader does not accept the format of {others[0].name}. Convert that file"
        elif existing_files:
            hint = f"Restore it, or move {existing_files[0]} out of the dataset"
        else:
            hint = "Restore it, or correct --data-root"
        faults.append(Fault(Kind.MISSING, f"{file} is missing. {hint}."))
    if rivals := catalog.rivals.get(image):
        clash = f"{' and '.join(rivals)} have the same name. Give each sample its own name."
        faults.append(Fault(Kind.NAME, clash))
    return faults


def _group_files_by_stem(directory: Path) -> dict[str, list[Path]]:
    files_by_stem: dict[str, list[Path]] = {}
    for path in sorted(directory.iterdir()) if is_directory(directory) else ():
        if path.suffix:
            files_by_stem.setdefault(path.stem, []).append(path)
    return files_by_stem


def _read(catalog: Catalog, image: str) -> Content | list[Fault]:
    faults = []
    for file in catalog.files_to_verify(image):
        try:
            verify_file(file)
        except BadImage as bad:
            faults.append(bad.fault)
    try:
        return faults or catalog.read_content(image)
    except BadImage as bad:
        return [bad.fault]
