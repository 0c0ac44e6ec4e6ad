import functools

import pytest

from support.releases import unpack_release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Gives the variables that select the release of a store format."""
    return functools.cache(lambda it: unpack_release(it, tmp_path_factory.mktemp("release")))
