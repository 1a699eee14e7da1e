import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["choose_kernels", "precomputed_kernels"])
def test_example_runs_and_classifies_well(name, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    assert float(capsys.readouterr().out.split()[1].rstrip(",")) > 0.9
