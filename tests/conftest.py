from unittest.mock import Mock

import pytest
from hypothesis import HealthCheck, settings

from layoutsmt.solver import decide as search

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def queries(monkeypatch):
    """Counts the scripts that z3 is given, in `call_count`."""
    monkeypatch.setattr(search, "Session", session := Mock(wraps=search.Session))
    return session
