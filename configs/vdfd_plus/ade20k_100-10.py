_base_ = ["ade20k_100-50.py"]

scenario = dict(split="100-10")
