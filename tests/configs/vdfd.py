_base_ = ["finetune.py", "../../configs/_base_/methods/vdfd.py"]
