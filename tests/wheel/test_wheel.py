"""The published wheel on a bare system. tools/test_wheel.sh makes that, and runs these there."""

import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rowjit
from rowjit import _native

COMMAND = Path(sys.executable).with_name("rowjit")


def output_of(*words):
    result = subprocess.run([str(each) for each in words], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_system_is_bare():
    assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
    assert not any(Path(each).exists() for each in ("/bin", "/usr/bin", "/usr/local/cuda"))


def test_importing_it_loads_no_other_library():
    def libraries_with(module):
        program = f"import {module}; print(open('/proc/self/maps').read())"
        return set(re.findall(r"/lib[^/]+\.so", output_of(sys.executable, "-c", program)))

    assert libraries_with("rowjit") == libraries_with("ctypes")


def test_an_error_of_the_library_reaches_python():
    with pytest.raises(ValueError, match="frobnicate"):
        _native.Formula.parse(b"in x[rows, cols]\nout y = frobnicate(x)", "mine")


def test_a_kernel_is_compiled_once(tmp_path, monkeypatch):
    monkeypatch.setenv("ROWJIT_CACHE_DIR", str(tmp_path))
    kernel = ("softmax", "--cols", 131072, "--dtype", "bf16", "--rows", 4)
    output_of(COMMAND, "precompile", *kernel)
    monkeypatch.setenv("ROWJIT_CACHE_ONLY", "1")
    output_of(COMMAND, "source", *kernel, "--emit", "cubin", "-o", tmp_path / "softmax.cubin")
    assert (tmp_path / "softmax.cubin").read_bytes().startswith(b"\x7fELF")


def test_a_formula_runs_on_the_interpreter(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[1, 3]]))
    (tmp_path / "share.row").write_text("in x[rows, cols]\nout y = x / sum(x)\n")
    arguments = (tmp_path / "share.row", f"x={tmp_path / 'x.npy'}", "-o", tmp_path)
    output_of(COMMAND, "run", *arguments, "--device", "cpu")
    assert np.load(tmp_path / "y.npy").tolist() == [[0.25, 0.75]]


def test_without_a_driver_the_error_says_so(tmp_path):
    (tmp_path / "kernels.json").write_text('{"version": 1, "kernels": []}')
    with pytest.raises(RuntimeError, match="driver"):
        rowjit.warm_up(tmp_path / "kernels.json")


@pytest.mark.parametrize(
    "holder", ["OpenSSL", "Zverovich", "Lohmann", "CLI11", "Jakob", "Goetghebuer", "OpenXLA", "GCC"]
)
def test_it_has_the_notices_of_its_libraries(holder):
    package = importlib.metadata.distribution("rowjit")
    assert holder in package.read_text(f"licenses/{package.metadata['License-File']}")
