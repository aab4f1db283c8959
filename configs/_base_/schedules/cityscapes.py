# Appendix C.2 of the VDFD paper. Nesterov momentum, decay and the power are PLOP's and RCIL's.
schedule = dict(first=dict(epochs=50, lr=0.02), later=dict(epochs=50, lr=0.001))
optim_wrapper = dict(
    optimizer=dict(type="SGD", momentum=0.9, nesterov=True, weight_decay=1e-4, fused=True)
)
param_scheduler = dict(type="PolyLR", power=0.9)
