continual_losses = dict(icarl=dict(type="ICaRLLoss"))
custom_hooks = [dict(type="CoresetHook", size=2000, sampler="herding")]
