#!/usr/bin/env bash
# bash tools/dist_train.sh CONFIG N [train's flags]
exec "${PYTHON:-python}" -m vdfd_seg dist_train "$@"
