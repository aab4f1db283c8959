schedule = dict(first=dict(epochs=30, lr=0.003), later=dict(epochs=20, lr=0.001))
optim_wrapper = dict(optimizer=dict(type="Adam", fused=True))
param_scheduler = dict(type="PolyLR", power=0.9)
