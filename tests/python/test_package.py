"""The installed package, from a folder outside the checkout."""

import importlib.metadata
import importlib.resources
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import rowjit
from rowjit import _native, _nvrtc

COMMAND = Path(sysconfig.get_path("scripts"), "rowjit")


@pytest.fixture
def run(tmp_path):
    def run(*command, **variables):
        environment = {**os.environ, "ROWJIT_CACHE_DIR": str(tmp_path), **variables}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_version_is_the_librarys():
    assert importlib.metadata.version("rowjit") == rowjit.__version__


def test_import_needs_neither_pytorch_nor_a_driver(run):
    result = run(sys.executable, "-c", "import rowjit; print(open('/proc/self/maps').read())")
    assert Path(_native.__file__).name in result.stdout
    assert "libtorch" not in result.stdout
    assert "libcuda" not in result.stdout


def test_types_are_shipped():
    assert (importlib.resources.files("rowjit") / "py.typed").is_file()
    assert (importlib.resources.files("rowjit") / "_native.pyi").is_file()


def test_command_compiles_a_kernel(run):
    result = run(COMMAND, "source", "softmax", "--cols", "64", "--dtype", "f32", "--emit", "ptx")
    assert ".entry" in result.stdout, result.stderr


def test_command_uses_the_nvrtc_wheel(run, monkeypatch):
    monkeypatch.delenv("ROWJIT_NVRTC", raising=False)
    if not (libraries := _nvrtc.wheel_libraries()):
        pytest.skip("needs the nvidia-cuda-nvrtc wheel")
    report = run(COMMAND, "doctor").stdout
    assert any(str(library) in report for library in libraries)


def test_the_users_choice_of_nvrtc_comes_first(run, tmp_path):
    arguments = ("explain", "softmax", "--cols", "64", "--dtype", "f32")
    result = run(COMMAND, *arguments, ROWJIT_NVRTC=str(tmp_path))
    assert result.returncode != 0
    assert "ROWJIT_NVRTC" in result.stderr
