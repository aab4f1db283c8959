_base_ = ["../finetune/camvid_1-1.py"]

scenario = dict(joint=True)
# As many iterations as the four tasks have together: 1,120 against 1,108.
schedule = dict(first=dict(epochs=16))
