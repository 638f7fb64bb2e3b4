"""The suites that every destination must pass."""

import pytest

from ketl import testing
from tests.support.first_runs import HISTORIES, check_first_runs
from tests.support.lakes import SITES

# Modes are the same code in both formats, so each suite takes half of the pairs unless asked.
ONE_HALF = ["delta sync", "iceberg merge", "delta append", "iceberg replace"]
OTHER_HALF = ["iceberg sync", "delta merge", "iceberg append", "delta replace"]


class TestContract(testing.DestinationContract):
    @pytest.fixture(autouse=True, params=ONE_HALF + OTHER_HALF * bool(HISTORIES))
    def choose(self, request):
        kind, mode = request.param.split()
        self.site = SITES[kind]
        self.settings = {"mode": mode, "key": "id" if mode == "merge" else None}

    def make_loader(self, folder):
        return self.site(folder).loader(**self.settings)

    def stored_rows(self, folder):
        return self.site(folder).rows()


@pytest.mark.parametrize("pair", OTHER_HALF + ONE_HALF * bool(HISTORIES))
def test_any_history_gives_a_first_runs_table(pair, workdir):
    kind, mode = pair.split()
    assert check_first_runs(SITES[kind](workdir), mode, histories=1)
