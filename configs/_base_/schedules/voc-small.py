_base_ = ["voc.py"]

# A later task has 14 to 26 images: too few to estimate batch norm statistics from, and too few
# iterations for a new classifier row at VOC's learning rate.
schedule = dict(later=dict(freeze_norm=True, max_grad_norm=3, classifier_lr_mult=10))
