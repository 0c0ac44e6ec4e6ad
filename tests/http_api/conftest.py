import pytest

from support.serving import serving


@pytest.fixture
def api(project):
    with serving(project) as client:
        yield client
