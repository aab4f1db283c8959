_base_ = ["../finetune/demo.py"]

scenario = dict(joint=True)
