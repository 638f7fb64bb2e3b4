"""Real processes that race for one table, while some of them are killed."""

import random

import pytest

from tests.support.crashes import LakeTrial
from tests.support.lakes import SITES


@pytest.mark.parametrize(("kind", "mode"), [("delta", "merge"), ("iceberg", "sync")])
def test_racing_and_killed_runs_lose_and_double_nothing(kind, mode, workdir):
    LakeTrial(SITES[kind](workdir), mode, random.Random(kind), rows=200).race(2)
