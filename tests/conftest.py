import os
import platform

import numpy as np
import pytest
from hypothesis import settings

import symkern as sk

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("long", deadline=None, database=None, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

if (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"):
    collect_ignore = ["codegen/test_x86_glibc.py"]


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """One cache for all of xdist's workers, so that an op they share is compiled once."""
    root = tmp_path_factory.getbasetemp()
    shared = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMKERN_CACHE_DIR", str(shared / "cache"))
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def set_threads():
    before = sk.get_num_threads()
    yield sk.set_num_threads
    sk.set_num_threads(before)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail what would be skipped")


def _fail_if_skipped(config, report):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped(collector.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped(item.config, (yield))
