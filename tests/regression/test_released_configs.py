"""Every released config keeps its name and its resolved content."""

import pytest
from config_digests import compute_config_digest
from helpers import read_json
from released_runs import CONFIG_DIGESTS


@pytest.mark.parametrize(("name", "digest"), read_json(CONFIG_DIGESTS).items())
def test_a_released_config_resolves_to_its_digest(name, digest):
    assert compute_config_digest(name) == digest
