_base_ = ["ade20k_100-50.py"]

scenario = dict(split="50-50")
