"""A digest of a shipped config, with its bases and defaults applied."""

import hashlib
import json

from vdfd_seg.engine import load_config


def compute_config_digest(name):
    """The digest ignores the order of keys, and the difference between a tuple and a list."""
    text = json.dumps(load_config(name).to_dict(), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
