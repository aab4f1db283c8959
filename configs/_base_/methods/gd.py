continual_losses = dict(gd=dict(type="GDLoss", weight=1.0))
custom_hooks = [dict(type="CoresetHook", size=2000, sampler="herding")]
