"""Datasets that list images and masks as they were downloaded."""

import re
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

from cityscapesscripts.helpers.labels import labels as cityscapes_labels
from mmseg.datasets import ADE20KDataset, BaseSegDataset, CityscapesDataset, PascalVOCDataset
from mmseg.registry import DATASETS

from ..errors import UserError
from ..files import is_file, path_exists, replacing
from ..scenarios import VOID
from . import camvid
from .listing import IMAGE_SUFFIXES, MASK_SUFFIXES, NamedFiles, marker_of, read_lines
from .streets import LOOKS, write_streets

MASK_STEM_SUFFIX = "_mask"  # Roboflow and many public datasets write NAME_mask.png.
VOC_ID = re.compile(r"\d{4}_")
# The order in which the continual segmentation literature learns them.
CITY_ORDER = (
    "aachen", "bremen", "darmstadt", "erfurt", "hanover", "krefeld", "strasbourg", "tubingen",
    "weimar", "bochum", "cologne", "dusseldorf", "hamburg", "jena", "monchengladbach", "stuttgart",
    "ulm", "zurich", "frankfurt", "lindau", "munster",
)  # fmt: skip


@DATASETS.register_module()
class FolderDataset(BaseSegDataset):
    """Images in any format that Pillow reads, each with a lossless mask named NAME or NAME_mask.

    It takes those that `ann_file` lists, or else all.
    """

    list_advice = "Correct ann_file."

    def load_data_list(self) -> list[dict[str, Any]]:
        images, masks = self._list_files(self.seg_map_suffix)
        has_all_masks = images.by_id and images.by_id.keys() <= masks.by_id.keys()
        if not has_all_masks and not marker_of(self.seg_map_suffix):
            images, masks = max(
                (images, masks),
                self._list_files(MASK_STEM_SUFFIX + self.seg_map_suffix),
                key=lambda files: len(files[0].by_id.keys() & files[1].by_id.keys()),
            )
        pairs = [(images.paths_of(name), masks.paths_of(name)) for name in self.ids(images, masks)]
        return [
            dict(
                img_path=image_paths[0],
                seg_map_path=mask_paths[0],
                rivals=[path for paths in (image_paths, mask_paths) if paths[1:] for path in paths],
                label_map=self.label_map,
                reduce_zero_label=self.reduce_zero_label,
                seg_fields=[],
            )
            for image_paths, mask_paths in pairs
        ]

    def _list_files(self, mask_suffix: str) -> tuple[NamedFiles, NamedFiles]:
        """Return the images and the masks, where the name of a mask ends in `mask_suffix`."""
        image_directory = Path(self.data_prefix["img_path"])
        mask_directory = Path(self.data_prefix["seg_map_path"])
        mask_extension = mask_suffix.removeprefix(marker_of(mask_suffix))
        image_extensions, mask_extensions = [*IMAGE_SUFFIXES], [mask_extension, *MASK_SUFFIXES]
        is_one_directory = image_directory == mask_directory
        if is_one_directory and not marker_of(mask_suffix):  # Only the extension tells them apart.
            image_extensions = [self.img_suffix.removeprefix(marker_of(self.img_suffix))]
            mask_extensions = [mask_extension]
        masks = NamedFiles(mask_directory, mask_suffix, mask_extensions)
        excluded = set(chain(*masks.by_id.values())) if is_one_directory else set()
        masks.prefer_suffix()
        return NamedFiles(image_directory, self.img_suffix, image_extensions, excluded), masks

    def ids(self, images: NamedFiles, masks: NamedFiles) -> list[str]:
        """A mask without an image is listed, so that the check misses its image."""
        if not images.by_id:
            return []
        if not self.ann_file:
            return sorted({*images.by_id, *masks.by_id})
        if not is_file(self.ann_file):
            raise UserError(f"There is no list {self.ann_file}. {self.list_advice}")
        if not (lines := read_lines(Path(self.ann_file))):
            raise UserError(f"The list {self.ann_file} is empty. {self.list_advice}")
        return list(map(images.id_in, lines))


@DATASETS.register_module()
class CamVidDrives(FolderDataset):
    """CamVid's 11 classes, with its four drives as domains."""

    METAINFO: ClassVar[dict[str, Any]] = {
        "classes": list(camvid.COLOURS),
        "palette": list(camvid.COLOURS.values()),
        "domains": camvid.DRIVES,
        "source": "The command prepare_camvid makes this folder from the CamVid download.",
    }


@DATASETS.register_module()
class CityscapesLabelIds(FolderDataset, CityscapesDataset):
    """Cityscapes read from its `labelIds` masks, so that nothing has to be converted first."""

    METAINFO: ClassVar[dict[str, Any]] = {
        **CityscapesDataset.METAINFO,
        "domains": CITY_ORDER,
        "void_colours": [label.color for label in cityscapes_labels if label.trainId == VOID],
        "source": "Download leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip from "
        "https://www.cityscapes-dataset.com/downloads/ and unpack both into one folder.",
    }

    def __init__(self, **settings: Any) -> None:
        super().__init__(**{"seg_map_suffix": "_gtFine_labelIds.png", **settings})
        if "trainids" in self.seg_map_suffix.lower():
            raise ValueError(
                f"seg_map_suffix={self.seg_map_suffix} selects masks of trainIds, but "
                f"{type(self).__name__} reads labelIds. Use type=CityscapesDataset for trainIds"
            )

    def load_data_list(self) -> list[dict[str, Any]]:
        chosen_classes = self.label_map or {}
        label_map = {
            label.id: chosen_classes.get(label.trainId, label.trainId)
            for label in cityscapes_labels
            if label.id >= 0
        }
        return [{**image, "label_map": label_map} for image in super().load_data_list()]


@DATASETS.register_module()
class DemoStreets(CityscapesLabelIds):
    """Made-up cities in Cityscapes' layout, drawn on first use into a new or empty data root."""

    METAINFO: ClassVar[dict[str, Any]] = {
        **CityscapesLabelIds.METAINFO,
        "domains": list(LOOKS),
        "source": "The demo draws its own images into a folder that is new or empty.",
    }

    def __init__(self, data_root: str, **settings: Any) -> None:
        root = Path(data_root).resolve()
        if not path_exists(root) or not any(root.iterdir()):
            print(f"Drawing the demo's cities into {data_root}")
            with replacing(root) as draft:
                for city, look in LOOKS.items():
                    write_streets(draft, city, look, count=80, size=(192, 96))
        super().__init__(data_root=data_root, **settings)


@DATASETS.register_module()
class PascalVOC(FolderDataset):
    """The images that `ann_file` lists, or those of them whose id starts with `id_prefix`."""

    METAINFO: ClassVar[dict[str, Any]] = {
        **PascalVOCDataset.METAINFO,
        "source": "That folder is VOCdevkit/VOC2012, which the command prepare_voc makes from the "
        "VOC 2012 and SBD archives.",
    }
    list_advice = "The command prepare_voc makes it."

    def __init__(self, id_prefix: str = "", **settings: Any) -> None:
        self.id_prefix = id_prefix
        super().__init__(**settings)

    def ids(self, images: NamedFiles, masks: NamedFiles) -> list[str]:
        # A line that is no id at all stays, so that the check names it.
        return [
            name
            for name in super().ids(images, masks)
            if name.startswith(self.id_prefix) or not (name in images.by_id or VOC_ID.match(name))
        ]


@DATASETS.register_module()
class ADE20KWithBackground(FolderDataset, ADE20KDataset):
    """ADE20K as the continual literature has it: the unannotated label 0 is a 151st class."""

    METAINFO: ClassVar[dict[str, Any]] = {
        "classes": ["background", *map(str.strip, ADE20KDataset.METAINFO["classes"])],
        "palette": [[0, 0, 0], *ADE20KDataset.METAINFO["palette"]],
        "source": "Download ADEChallengeData2016.zip from http://sceneparsing.csail.mit.edu/ and "
        "unpack it.",
    }

    def __init__(self, **settings: Any) -> None:
        super().__init__(**{"reduce_zero_label": False, **settings})
