"""The baselines that split new classes off the background keep predicting it after short tasks."""

import pytest
from case_support import (
    assert_success,
    make_config,
    read_results,
    run_command,
    write_config,
    write_dataset,
)


@pytest.mark.parametrize("method", ["mib", "plop", "rcil"])
def test_a_baseline_keeps_predicting_the_background(method):
    write_dataset("north", class_ids=(1, 2, 3), train_count=16, val_count=6)
    batch_norm = dict(norm_cfg=dict(_delete_=True, type="BN"))
    config = make_config(
        method=method,
        schedule_name="voc",
        schedule=dict(first=dict(epochs=10), later=dict(epochs=2)),
        classes=["background", "crop", "weed", "rock"],
        scenario=dict(mode="overlapped", split="1-1"),
        model=dict(backbone=batch_norm, decode_head=batch_norm),
    )
    write_config("config.py", config)

    result = run_command("train config.py --work-dir run")

    assert_success(result)
    assert min(row[0] for row in read_results("run")["per_class"]) >= 50
