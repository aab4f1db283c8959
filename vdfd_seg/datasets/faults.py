"""What can be wrong with the data, and the one message that names all of it."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from ..errors import UserError, bullet_list

SHOWN_OF_A_KIND = 5


class Kind(Enum):
    MISSING = "Missing files"
    UNREADABLE = "Unreadable files"
    TOO_LARGE = "Images that are too large"
    BANDS = "Images with unsupported bands"
    NAME = "Names that clash"
    SIZE = "Masks of the wrong size"
    LABEL = "Labels outside the classes"
    COLOUR = "Colours outside the classes"
    AMBIGUOUS = "Files that can be read in two ways"
    BINARY = "Masks of 0 and 255"
    PALETTE = "Masks with conflicting palettes"
    NUMBERING = "Masks whose ids do not match the classes"
    LEAK = "Images in both training and evaluation"
    EMPTY = "Empty tasks"
    SCENARIO = "Faults of the config's `scenario`"


class Fault(NamedTuple):
    kind: Kind
    text: str  # the cause and the fix


class BadImage(UserError):
    """Why one image or mask cannot be used, and the fix."""

    def __init__(self, text: str, kind: Kind = Kind.UNREADABLE) -> None:
        super().__init__(text)
        self.fault = Fault(kind, text)


class BadData(UserError):
    """Shows some faults of each kind, so that a thousand of one do not hide another."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = list(dict.fromkeys(faults))
        super().__init__(self.listing(SHOWN_OF_A_KIND))

    def __reduce__(self) -> tuple[type, tuple[list[Fault]]]:
        return BadData, (self.faults,)

    def listing(self, limit: int) -> str:
        count = len(self.faults)
        lines = [f"The data has {count} fault{'s' * (count > 1)}."]
        groups = {kind: [one.text for one in self.faults if one.kind is kind] for kind in Kind}
        lines += [
            f"{k.value}:\n{bullet_list(texts, limit)}" for k, texts in groups.items() if texts
        ]
        if max(map(len, groups.values())) > limit:
            lines.append("check_data --all lists every one.")
        return "\n".join(lines)
