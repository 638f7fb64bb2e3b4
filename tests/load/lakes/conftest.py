import pytest

from tests.support.lakes import SITES


@pytest.fixture(params=SITES)
def lake(request, workdir):
    return SITES[request.param](workdir)
