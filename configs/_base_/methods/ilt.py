continual_losses = dict(ilt=dict(type="ILTLoss", weight=100.0, feature_weight=100.0))
