import textwrap

import pytest

from paceline.settings.reader import read_settings
from paceline_envs.errors import PacelineError


@pytest.fixture
def read(tmp_path):
    def read(content, overrides=None, **options):
        path = tmp_path / "game.yaml"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return read_settings(path, overrides, **options)

    return read


@pytest.fixture
def refusal(read):
    def refusal(*arguments, **options):
        with pytest.raises(PacelineError) as caught:
            read(*arguments, **options)
        return str(caught.value)

    return refusal
