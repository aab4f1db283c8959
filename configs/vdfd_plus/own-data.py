_base_ = [
    "vdfd_seg::_base_/datasets/folders.py",
    "vdfd_seg::_base_/models/deeplabv3_r18.py",  # or deeplabv3_r101.py
    "vdfd_seg::_base_/schedules/own-data.py",
    "vdfd_seg::_base_/methods/vdfd_plus.py",
]
data_root = "data/mine"  # holds {img_dir,ann_dir}/{train,val}/
classes = None  # their names, by id: ["background", "crop", "weed"]
palette = None  # for masks in colour: [(0, 0, 0), (0, 255, 0), (255, 0, 0)]
view_size = 192  # an image's short side, as the network sees it
scenario = dict(mode="domains", order=None)  # a task for each folder of img_dir/train
