"""pytest's entry point. It is outside the package, so without `--layoutsmt` none of that loads."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("layoutsmt", "Triton's kernels with no GPU").addoption
    add("--layoutsmt", action="store_true", help="Simulate Triton's launches, and fail on a fault.")
    add("--layoutsmt-arch", metavar="ARCH", help="The GPU to stand in for; by default sm_90.")
    add("--layoutsmt-budget", metavar="SECONDS", type=float, help="Simulation for each test.")
    add("--layoutsmt-max-ways", metavar="N", type=int, help="Tolerate bank conflicts up to this.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may ask for the GPU as it is imported, so this comes first."""
    if early_config.known_args_namespace.layoutsmt:
        from layoutsmt.programs.triton.pytest_plugin import start

        start(early_config)
