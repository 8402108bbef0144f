import importlib
import warnings

import pytest
from support import ROOT


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setenv("MPLBACKEND", "agg")
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(ROOT / "examples")
        with warnings.catch_warnings(action="ignore"):  # Those of the packages with the data.
            module = importlib.import_module(name)
        result = module.main(*arguments)
        assert (tmp_path / f"{name}.png").stat().st_size
        return module, result

    return run
