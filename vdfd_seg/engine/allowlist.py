"""The types and the text arguments that a stored config may contain, by section.

A number cannot name a file, a URL or a module, so every argument of a listed type may be numeric.
Before adding a type, check that it does no I/O with such arguments and those in `text_arguments`.
"""

from dataclasses import dataclass, field

from mmengine import registry
from mmengine.registry import Registry


@dataclass(frozen=True, kw_only=True)
class Section:
    """An argument is a dotted path from the nearest dict that has a `type`, or a prefix of one.

    In a path, * matches any one key or index.
    """

    registry: Registry | None = None  # None if the section builds nothing
    classes: str = ""  # class names, separated by whitespace
    modules: tuple[str, ...] = ()  # prefixes of the modules whose classes are all allowed
    text_arguments: str = ""  # separated by whitespace, as are the next two
    path_arguments: str = ""  # text that must be a path inside the data root
    type_arguments: str = "type"  # text that is looked up in `registry`
    subsections: dict[str, "Section"] = field(default_factory=dict)  # by key


# Stored weights replace the initialization, so no initializer runs and `checkpoint` is never read.
INITIALIZERS = Section(
    registry=registry.WEIGHT_INITIALIZERS,
    classes="""Caffe2XavierInit ConstantInit KaimingInit NormalInit PretrainedInit TruncNormalInit
        UniformInit XavierInit""",
    text_arguments="*",
)
MODEL = Section(
    registry=registry.MODELS,
    classes="""BEiT BiSeNetV1 BiSeNetV2 CGNet DDRNet DeconvModule ERFNet FastSCNN HRNet ICNet
        InterpConv MAE MixVisionTransformer MobileNetV2 MobileNetV3 MSCAN PCPVT PIDNet ResNeSt
        ResNet ResNetV1c ResNetV1d ResNeXt STDCContextPathNet STDCNet SVT SwinTransformer
        TIMMBackbone UNet VisionTransformer

        ANNHead APCHead ASPPHead CCHead DepthwiseSeparableASPPHead DepthwiseSeparableFCNHead DMHead
        DNLHead DPTHead EMAHead FCNHead FPNHead GCHead ISAHead LightHamHead LRASPPHead NLHead
        PSAHead PSPHead SegformerHead SETRMLAHead SETRUPHead UPerHead

        QuickGELU SegDataPreProcessor SyncBatchNorm""",
    modules=(
        "mmcv.cnn.bricks.",
        "mmcv.ops.",
        "mmseg.models.losses.",
        "mmseg.models.necks.",
        "torch.nn.modules.",
        "vdfd_seg.",
    ),
    # `pretrained` is never read, as with INITIALIZERS.
    text_arguments="""add_extra_convs approximate arch attention_type bias bottleneck_type classes
        extra.*.block frozen_exclude fusion_types input_transform interpolate_mode loss_name
        loss_type mode model_name order padding padding_mode patch_pad plugins.*.position
        pooling_type postfix pretrained psa_type readout_type reduction stats_mode stdc_type style
        taps test_cfg.mode upsample_cfg.mode upsample_mode""",
    type_arguments="norm_layer type",
    subsections={
        "init_cfg": INITIALIZERS,
        "sampler": Section(registry=registry.TASK_UTILS, classes="OHEMPixelSampler"),
    },
)
LOSSES = Section(registry=registry.MODELS, modules=("vdfd_seg.methods.",), text_arguments="*")
HOOKS = Section(
    registry=registry.HOOKS,
    classes="EMAHook",
    modules=("vdfd_seg.methods.",),
    text_arguments="*",
    subsections={
        "ema_type": Section(
            registry=registry.MODELS,
            modules=("mmengine.model.averaged_model",),
            type_arguments="ema_type",
        )
    },
)
TRANSFORMS = Section(
    registry=registry.TRANSFORMS,
    classes="""AdjustGamma Albu CenterCrop CLAHE Compose GenerateEdge Normalize PackSegInputs Pad
        PhotoMetricDistortion RandomApply RandomChoice RandomChoiceResize RandomCrop RandomCutOut
        RandomFlip RandomGrayscale RandomResize RandomRotate RandomRotFlip Rerange Resize
        ResizeShortestEdge ResizeToMultiple RGB2Gray SegRescale""",
    modules=("vdfd_seg.",),
    text_arguments="""backend color_format color_type direction imdecode_backend interpolation
        keymap meta_keys padding_mode""",
    type_arguments="resize_type type",
)
DATASETS = Section(
    registry=registry.DATASETS,
    classes="""ADE20KDataset BaseSegDataset BDD100KDataset ChaseDB1Dataset CityscapesDataset
        COCOStuffDataset DarkZurichDataset DRIVEDataset HRFDataset iSAIDDataset ISPRSDataset
        LIPDataset LoveDADataset MapillaryDataset_v1 MapillaryDataset_v2 NightDrivingDataset
        PascalContextDataset PascalContextDataset59 PascalVOCDataset PotsdamDataset REFUGEDataset
        STAREDataset SynapseDataset""",
    modules=("vdfd_seg.datasets.readers",),
    # The catalog replaces `data_root`. mmengine opens any string in `metainfo` outside a list.
    text_arguments="data_root id_prefix masks metainfo.*.*",
    path_arguments="ann_file data_prefix img_suffix seg_map_suffix",
    subsections={"pipeline": TRANSFORMS},
)
DATALOADER = Section(text_arguments="*", subsections={"dataset": DATASETS})
OPTIM_WRAPPER = Section(
    registry=registry.OPTIM_WRAPPERS,
    classes="OptimWrapper",
    text_arguments="paramwise_cfg.decay_type",
    subsections={
        "clip_grad": Section(text_arguments="norm_type type", type_arguments=""),
        "constructor": Section(
            registry=registry.OPTIM_WRAPPER_CONSTRUCTORS,
            classes="""DefaultOptimWrapperConstructor ForceDefaultOptimWrapperConstructor
                LayerDecayOptimizerConstructor LearningRateDecayOptimizerConstructor""",
            type_arguments="constructor",
        ),
        "optimizer": Section(
            registry=registry.OPTIMIZERS,
            modules=("torch.optim",),
            text_arguments="adjust_lr_fn line_search_fn",
        ),
    },
)
SCHEDULERS = Section(
    registry=registry.PARAM_SCHEDULERS,
    classes="PolyLRRatio",
    modules=("mmengine.optim.scheduler.",),
    text_arguments="anneal_strategy monitor param_name rule threshold_rule",
)
# The engine reads the keys without a subsection itself, and takes no path from them.
CONFIG = Section(
    text_arguments="*",
    subsections={
        "continual_losses": LOSSES,
        "custom_hooks": HOOKS,
        "env_cfg": Section(text_arguments="dist_cfg.backend mp_cfg.mp_start_method"),
        "model": MODEL,
        "optim_wrapper": OPTIM_WRAPPER,
        "param_scheduler": SCHEDULERS,
        "published_pipeline": TRANSFORMS,
        "train_dataloader": DATALOADER,
        "val_dataloader": DATALOADER,
        "val_evaluator": Section(
            registry=registry.METRICS,
            modules=("vdfd_seg.",),
            text_arguments="collect_device prefix",
        ),
        # Callers that build only some sections pass them under these keys.
        "": TRANSFORMS,
        "losses": LOSSES,
        "pipeline": TRANSFORMS,
        "train": DATASETS,
        "val": DATASETS,
    },
)
