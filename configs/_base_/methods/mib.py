continual_losses = dict(mib=dict(type="MiBLoss", weight=10.0))
