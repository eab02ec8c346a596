import signal
from unittest.mock import Mock

import pytest
from hypothesis import HealthCheck, settings

from layoutsmt.solver import decide

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail each test that would skip.")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored. Children inherit that, and so the
    # commands that the Ctrl-C tests start would run on. They do not inherit a handler.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item.config)


def _refuse_skip(report, config):
    if report.skipped and config.getoption("no_skips") and not hasattr(report, "wasxfail"):
        _file, _line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"{reason}, and --no-skips forbids that"
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps the tests, and the commands that they start, out of the user's cache of compiles."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYOUTSMT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def queries(monkeypatch):
    """Counts the scripts that z3 is given, in `call_count`."""
    monkeypatch.setattr(decide, "Session", session := Mock(wraps=decide.Session))
    return session
