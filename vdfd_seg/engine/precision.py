"""Which floating-point type the network computes in. Weights and losses stay in float32."""

import torch


def choose_dtype(device: torch.device, amp: bool | None) -> torch.dtype:
    """With `amp` None, mixed precision is used where the hardware does it natively."""
    if amp not in (None, True, False):
        raise ValueError(f"it must be True, False or None, not {amp!r}")
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        half, is_native = (torch.bfloat16 if generation >= 8 else torch.float16), generation >= 7
    else:
        half = torch.bfloat16
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return half if (is_native if amp is None else amp) else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
