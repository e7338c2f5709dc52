import os
import subprocess
import sys

import rtsim as rt
from tests.surface import RECORD, surface


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_import_loads_no_heavy_library():
    loaded = set(run_python("import rtsim, sys; print(*sys.modules)").stdout.split())
    assert "rtsim" in loaded
    assert not loaded & {"torch", "matplotlib", "sympy", "flint", "click", "tqdm", "scipy.sparse"}
    assert not [name for name in loaded if "cuda" in name]


def test_public_names_are_the_listed_ones():
    assert {name for name in vars(rt) if not name.startswith("_")} - {"nn"} == set(rt.__all__)


def test_instruction_set_follows_the_environment():
    code = "import rtsim; print(rtsim._engine.targets.isa)"
    assert run_python(code, RTSIM_ISA="baseline").stdout.strip() == "baseline"
    assert "RTSIM_ISA must be one of" in run_python(code, RTSIM_ISA="mmx").stderr


def test_errors_have_the_promised_bases():
    assert issubclass(rt.InputError, rt.Error)
    assert issubclass(rt.InputError, ValueError)
    assert issubclass(rt.Warning, UserWarning)


def test_the_public_surface_is_the_recorded_one():
    """So that no public name changes by accident."""
    assert surface() == RECORD.read_text().splitlines()


def test_the_torch_modules_name_their_extra():
    code = "import sys, rtsim; sys.modules['torch'] = None; rtsim.nn"
    assert "pip install torch" in run_python(code).stderr
