continual_losses = dict(ewc=dict(type="EWCLoss", weight=100.0))
custom_hooks = [dict(type="FisherHook", alpha=0.9)]
