"""MMSegmentation's EncoderDecoder, with continual losses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.structures import PixelData
from mmseg.models import CrossEntropyLoss, EncoderDecoder, SegDataPreProcessor
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from mmseg.utils import add_prefix
from torch import Tensor, nn

from ..errors import UserError, bullet_list
from ..scenarios import UNNAMED, VOID, Task
from .continual import ContinualModel, copy_rows
from .head_losses import (
    compute_label_weights,
    iterate_head_errors,
    list_custom_loss_settings,
    list_losses,
    prepare_class_weights,
    select_class_weights,
)
from .input_size import TrainingPaddingHook, probe_size_constraint
from .interface import ForwardRecord
from .pixel_classes import best_classes
from .pixel_losses import cross_entropy
from .taps import Tap, recording

PLAIN_METHODS = ("loss", "predict", "loss_by_feat")
WITHOUT_CONV_SEG = ("SegmenterMaskTransformerHead",)


@MODELS.register_module()
class ContinualSegmentor(ContinualModel, EncoderDecoder):
    """Takes EncoderDecoder's settings, and these:

    num_classes: given by the engine, from the dataset.
    pretrained: the backbone's weights, as a Hugging Face name, a file, or a URL for its own loader.
    taps: features by name. `decoder`, the classifier's input before dropout, is always there.
    """

    def __init__(
        self,
        *,
        num_classes: int,
        backbone: dict[str, Any],
        decode_head: dict[str, Any],
        auxiliary_head: dict[str, Any] | list[dict[str, Any]] | None = None,
        pretrained: str | None = None,
        taps: Mapping[str, Mapping[str, Any]] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        _refuse_unsupported(listed_heads(decode_head, auxiliary_head))
        is_url = "://" in str(pretrained)
        super().__init__(
            backbone={**backbone, "pretrained": pretrained} if is_url else backbone,
            decode_head=_with_classes(decode_head, num_classes),
            auxiliary_head=_with_classes(auxiliary_head, num_classes),
            test_cfg=_read_test_cfg(test_cfg),
            **settings,
        )
        after_decoder = "conv_seg" if self.decode_head.dropout is None else "dropout"
        decoder = Tap(module=f"decode_head.{after_decoder}", before=True)
        self.set_up(None if is_url else pretrained, {"decoder": decoder}, taps)
        self.dataset_class_count = num_classes
        for head in self._get_heads_by_key().values():
            prepare_class_weights(head)
        self.size_constraint = probe_size_constraint(self, backbone.get("in_channels", 3))
        if isinstance(preprocessor := self.data_preprocessor, SegDataPreProcessor):
            hook = TrainingPaddingHook(
                constraint=self.size_constraint,
                size=preprocessor.size or (1, 1),
                size_divisor=preprocessor.size_divisor or 1,
            )
            preprocessor.register_forward_pre_hook(hook)

    def begin_task(self, task: Task) -> None:
        super().begin_task(task)
        self.validate_training_settings()
        for head in self._get_heads_by_key().values():
            select_class_weights(head, task.classes)

    def validate_training_settings(self) -> None:
        """Reject the settings that the current task would ignore. Inference reads none of them."""
        if errors := list(self._iterate_setting_errors()):
            raise UserError(f"These settings cannot be applied:\n{bullet_list(errors)}")

    @property
    def has_default_head_losses(self) -> bool:
        """Whether every method can replace the heads' losses without dropping a setting."""
        return not any(
            list_custom_loss_settings(head, allow_weights=head is not self.decode_head)
            for head in self._get_heads_by_key().values()
        )

    def _iterate_setting_errors(self) -> Iterator[str]:
        if (seg_pad_val := getattr(self.data_preprocessor, "seg_pad_val", VOID)) != VOID:
            yield (
                f"model.data_preprocessor.seg_pad_val={seg_pad_val} would label the padding as a "
                f"class. Set it to {VOID}, the void label."
            )
        if self.train_cfg:
            yield f"model.train_cfg={self.train_cfg} is read by no supported head. Remove it."
        replacing = {n: loss for n, loss in self.active_losses.items() if loss.replaces_task_loss}
        cause = " and ".join(f"continual_losses.{name}" for name in replacing)
        for key, head in self._get_heads_by_key().items():
            for error in iterate_head_errors(head, self.dataset_class_count, self.task):
                yield f"{key}.{error}"
            is_replaced = bool(replacing) and head is self.decode_head
            if not (is_replaced or self._uses_unbiased_loss):
                continue
            allow_weights = not is_replaced or all(
                loss.applies_head_weights for loss in replacing.values()
            )
            if settings := list_custom_loss_settings(head, allow_weights=allow_weights):
                yield (
                    f"{key} has {', '.join(settings)}, but in task {self.task.number} "
                    f"{cause or 'the unbiased cross-entropy for unlabeled old classes'} replaces "
                    "that head's loss. Use the default CrossEntropyLoss, without a sampler."
                )

    @property
    def _uses_unbiased_loss(self) -> bool:
        """Whether a head's own loss would teach it that the old classes are background."""
        task = self.task
        return task.unlabelled == UNNAMED or (task.adds_classes and self.is_task_loss_replaced)

    def _get_heads_by_key(self) -> dict[str, BaseDecodeHead]:
        modules = self.network.named_modules(prefix="model")
        return {key: module for key, module in modules if isinstance(module, BaseDecodeHead)}

    @property
    def classifier(self) -> nn.Conv2d:
        return self.decode_head.conv_seg

    def resize_classifier(self, outputs: int) -> None:
        for head in self.modules():
            if isinstance(head, BaseDecodeHead) and head.out_channels != outputs:
                resized = nn.Conv2d(head.conv_seg.in_channels, outputs, kernel_size=1)
                head.conv_seg = copy_rows(head.conv_seg, resized)
                head.num_classes = head.out_channels = outputs
        self.num_classes = self.out_channels = outputs

    def cross_entropy(self, record: ForwardRecord) -> Tensor:
        if record.task.unlabelled == UNNAMED:
            return record.unbiased_cross_entropy()
        return record.pixel_mean(cross_entropy)

    def stack_labels(self, data_samples: list[SegDataSample]) -> Tensor:
        return torch.cat([sample.gt_sem_seg.data for sample in data_samples])

    def extract_feat(self, inputs: Tensor) -> Sequence[Tensor]:
        encoded = self.run_backbone(inputs)
        return self.neck(encoded) if self.with_neck else encoded

    def observe(self, inputs: Tensor, labels: Tensor, taps: Iterable[str] = ()) -> ForwardRecord:
        with recording(self, {name: self.taps[name] for name in taps}) as features, self.autocast():
            encoded = self.extract_feat(inputs)
            logits = self.decode_head(encoded)
        return ForwardRecord(
            inputs=inputs,
            labels=labels,
            encoded=encoded,
            logits=logits.float(),
            features=features,
            task=self.task,
            align_corners=self.align_corners,
            observe_teacher=self.teacher,
        )

    def loss(self, inputs: Tensor, data_samples: list[SegDataSample]) -> dict[str, Tensor]:
        record = self.observe(inputs, self.stack_labels(data_samples), self.active_taps)
        if self.is_task_loss_replaced:
            record = _add_loss_weights(record, self.decode_head)
        terms = {}
        heads = {} if self.is_task_loss_replaced else {"decode": self.decode_head}
        for name, head in (heads | self._auxiliary_heads()).items():
            with self.autocast():
                logits = record.logits if name == "decode" else head(record.encoded).float()
            own = replace(record, logits=logits, align_corners=head.align_corners)
            if self._uses_unbiased_loss:
                terms[f"{name}.loss_ce"] = _add_loss_weights(own, head).unbiased_cross_entropy()
            elif _has_plain_loss(head):
                loss = head.loss_decode
                terms[f"{name}.{loss.loss_name}"] = loss.loss_weight * own.pixel_mean(cross_entropy)
            else:
                terms |= add_prefix(head.loss_by_feat(logits, data_samples), name)
        return terms | self.continual_terms(record)

    def _auxiliary_heads(self) -> dict[str, BaseDecodeHead]:
        if not self.with_auxiliary_head:
            return {}
        if isinstance(self.auxiliary_head, nn.ModuleList):
            return {f"aux_{index}": head for index, head in enumerate(self.auxiliary_head)}
        return {"aux": self.auxiliary_head}

    def val_step(self, data: dict[str, list[Any]]) -> list[SegDataSample]:
        if len({image.shape for image in data["inputs"]}) == 1:
            return super().val_step(data)
        # Padding them to one size would change the predictions.
        pairs = zip(data["inputs"], data["data_samples"], strict=True)
        return [self.val_step(dict(inputs=[image], data_samples=[one]))[0] for image, one in pairs]

    def postprocess_result(self, logits: Tensor, samples: list[SegDataSample] | None = None) -> Any:
        """mmseg's, less the logits at full size, which it would keep."""
        if not samples or any(sample.get("flip") for sample in samples):
            return super().postprocess_result(logits, samples)
        for sample, padded in zip(samples, logits, strict=True):
            left, right, top, bottom = sample.get(
                "img_padding_size", sample.get("padding_size", [0] * 4)
            )
            own = padded[:, top : padded.shape[1] - bottom, left : padded.shape[2] - right]
            classes = best_classes(own, sample.ori_shape, self.align_corners)
            sample.pred_sem_seg = PixelData(data=classes[None])
        return samples

    def encode_decode(self, inputs: Tensor, batch_img_metas: list[dict[str, Any]]) -> Tensor:
        needs_padding = self.size_constraint.round_size(inputs.shape[2:]) != inputs.shape[2:]
        with self.autocast():
            if needs_padding:
                logits = self.size_constraint.run_padded(self, inputs)
            else:
                logits = self.decode_head(self.extract_feat(inputs))
        return self.decode_head.predict_by_feat(logits.float(), batch_img_metas)


def _add_loss_weights(record: ForwardRecord, head: BaseDecodeHead) -> ForwardRecord:
    return replace(
        record,
        loss_weight=list_losses(head)[0].loss_weight,
        label_weights=compute_label_weights(head, record.labels, record.task),
    )


def _read_test_cfg(test_cfg: Mapping[str, Any] | None) -> ConfigDict:
    settings = ConfigDict(test_cfg or dict(mode="whole"))
    if (mode := settings.get("mode")) not in ("whole", "slide"):
        raise ValueError(f"test_cfg.mode must be 'whole' or 'slide', not {mode!r}")
    if mode == "slide":
        crop_size, stride = pairs = settings.get("crop_size"), settings.get("stride")
        are_pairs = all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs)
        if not are_pairs or not all(0 < stride[axis] <= crop_size[axis] for axis in (0, 1)):
            raise ValueError(
                "test_cfg.mode='slide' needs crop_size and stride as (height, width), with a "
                f"stride from 1 to crop_size, not crop_size={crop_size} and stride={stride}"
            )
    return settings


def _has_plain_loss(head: BaseDecodeHead) -> bool:
    """Its own would give the same, with all logits at full size and a wait for the GPU."""
    loss = head.loss_decode
    return (
        type(loss) is CrossEntropyLoss
        and head.sampler is None
        and (loss.class_weight, loss.reduction) == (None, "mean")
        and not (loss.use_sigmoid or loss.use_mask or loss.avg_non_ignore)
    )


def listed_heads(decode_head: Any, auxiliary_head: Any) -> list[Any]:
    """The configs of a model's heads. Each of the two may be None, one head or a list of them."""
    groups = (one if isinstance(one, list) else [one] for one in (decode_head, auxiliary_head))
    return [head for group in groups for head in group if head]


def _with_classes(head: Any, num_classes: int) -> Any:
    if isinstance(head, list):
        return [_with_classes(one, num_classes) for one in head]
    if head and head.setdefault("num_classes", num_classes) != num_classes:
        raise ValueError(
            f"a head has num_classes={head['num_classes']}, but the dataset has {num_classes} "
            "classes. Leave num_classes out."
        )
    return head


def _refuse_unsupported(heads: Iterable[Mapping[str, Any]]) -> None:
    """By their configs, since some would fail to be built for reasons of their own."""
    for head in heads:
        kind = MODELS.get(head["type"])
        is_plain = kind is None or (  # Building it will name the unknown type.
            issubclass(kind, BaseDecodeHead)
            and all(getattr(kind, name) is getattr(BaseDecodeHead, name) for name in PLAIN_METHODS)
            and kind.__name__ not in WITHOUT_CONV_SEG
        )
        if not is_plain or 1 in (head.get("out_channels"), head.get("num_classes")):
            raise ValueError(
                f"this {head['type']} is not supported. A head must end in conv_seg, with one map "
                "of logits for each of at least two classes."
            )
