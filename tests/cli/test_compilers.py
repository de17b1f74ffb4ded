"""Finding NVRTC, and choosing between its releases."""

import os
import re
import shutil
from pathlib import Path

import pytest

KERNEL = ("sum", "--cols", 4, "--dtype", "f32")


def compiler_of(cli):
    """Gives its version and its library."""
    version, path = re.search(r"nvrtc +ok: (\S+) at (.*), and", cli("doctor")).groups()
    return version, Path(path).resolve()


@pytest.fixture(scope="module")
def both(new_host):
    """A folder with NVRTC 12 and 13, and a cache with the same kernel from each."""
    old = os.environ.get("ROWJIT_TEST_NVRTC_12")
    if not old:
        pytest.skip("needs -DROWJIT_TEST_NVRTC_12=FOLDER")
    builder = new_host()
    version, library = compiler_of(builder)
    if not version.startswith("13."):
        pytest.skip("needs NVRTC 13")
    folder = builder.folder / "nvrtc"
    folder.mkdir()
    (folder / "libnvrtc.so.13").symlink_to(library)
    (folder / "libnvrtc.so.12").symlink_to(Path(old, "libnvrtc.so.12").resolve())
    for driver in (12040, 13000):
        builder.set(ROWJIT_NVRTC=folder, MOCK_DRIVER_VERSION=driver)
        builder.client("run")
    return folder, builder.cache


def test_nvrtc_needs_only_its_two_libraries(cli):
    version, library = compiler_of(cli)
    major, minor, _ = version.split(".")
    builtins = f"libnvrtc-builtins.so.{major}.{minor}"
    folder = cli.folder / "two libraries"
    folder.mkdir()
    cli.env["ROWJIT_NVRTC"] = str(folder)
    assert "libnvrtc.so.13" in cli.fails("explain", *KERNEL, status=1)
    assert cli.run("doctor").returncode == 1
    assert cli("source", *KERNEL)

    shutil.copy(library, folder / f"libnvrtc.so.{major}")
    shutil.copy(library.parent / builtins, folder)
    assert f"at {folder}" in cli("doctor")

    # Removing it would let the loader find an installed one.
    (folder / builtins).write_bytes(b"")
    assert f"needs {builtins} beside it" in cli.fails("explain", *KERNEL, status=1)
    shutil.rmtree(folder)


def test_another_compiler_is_a_miss(both):
    names = sorted(entry.name for entry in both[1].iterdir())
    assert [name[64:73] for name in names] == ["-nvrtc12.", "-nvrtc13."]


@pytest.mark.parametrize("cache_only", [False, True])
@pytest.mark.parametrize(("driver", "major"), [(12040, 12), (13000, 13), (14000, 13)])
def test_the_newest_compiler_that_suits_the_driver_is_chosen(host, both, driver, major, cache_only):
    nvrtc, cache = both
    host.set(
        ROWJIT_NVRTC=nvrtc, ROWJIT_READ_ONLY_DIRS=cache, MOCK_DRIVER_VERSION=driver, ROWJIT_LOG=1
    )
    if cache_only:
        host.serve_from(cache)
    report = host.client("run")
    assert (report.hits, report.compiles) == (1, 0)
    assert f"-nvrtc{major}." in report.errors


def test_precompiled_kernels_that_are_too_new_for_the_driver_are_named(host, both):
    shutil.copytree(both[1], host.cache, ignore=shutil.ignore_patterns("*-nvrtc12.*"))
    host.set(ROWJIT_CACHE_ONLY=1, MOCK_DRIVER_VERSION=12040)
    assert re.search(r"CUDA 12\.4.*NVRTC 13\.", host.client("run", status=1).errors)


def test_an_architecture_that_is_too_new_for_the_compiler_is_named(host, both):
    host.set(ROWJIT_NVRTC=both[0] / "libnvrtc.so.12", MOCK_COMPUTE_CAPABILITY=100)
    version, _ = compiler_of(host)
    if int(version.split(".")[1]) >= 8:
        pytest.skip("needs an NVRTC older than 12.8")
    assert "sm_100 needs NVRTC 12.8" in host.client("run", status=1).errors


@pytest.mark.parametrize("step", ["locale", "locale own=1"], ids=["process", "thread"])
def test_an_old_compiler_leaves_the_locale_alone(host, both, step):
    host.set(ROWJIT_NVRTC=both[0] / "libnvrtc.so.12")
    report = host.client(step, "kernel", "kernel cols=8")
    assert report.compiles == 2
    assert [each["encoding"] for each in report.steps] == ["UTF-8"] * 3


@pytest.mark.parametrize(
    ("driver", "capturing", "dependent"), [(12020, 1, 0b00), (12020, 0, 0b11), (12030, 1, 0b11)]
)
def test_a_graph_takes_dependent_launches_only_if_its_driver_can(
    host, both, driver, capturing, dependent
):
    host.set(ROWJIT_NVRTC=both[0], MOCK_DRIVER_VERSION=driver, MOCK_CAPTURING=capturing)
    host.write("total.row", "in x[rows, cols]\nout y = sum_rows(x)")
    report = host.client("depend op=total.row rows=200")
    assert (report.launches, report.steps[0]["dependent"]) == (2, dependent)


@pytest.mark.parametrize("major", [12, 13])
def test_precompile_says_which_driver_its_kernels_need(host, both, major):
    host.set(ROWJIT_NVRTC=both[0] / f"libnvrtc.so.{major}")
    for _ in ("compiled", "cached"):
        output = host("precompile", *KERNEL, "--alignment", "aligned")
        assert f"need a driver that supports CUDA {major}.0 or later" in output
        assert ("ROWJIT_NVRTC set to a libnvrtc.so.12" in output) == (major == 13)


@pytest.fixture
def stub(host):
    """Puts the toolkit's stub where the loader looks for the driver."""
    library = compiler_of(host)[1].parent / "stubs" / "libcuda.so"
    if not library.exists():
        pytest.skip("needs a CUDA toolkit, for its stub of the driver")
    link = host.folder / "libcuda.so.1"
    link.symlink_to(library)
    host.set(LD_LIBRARY_PATH=host.folder)
    return link


def test_the_stub_of_the_driver_is_named(host, stub):
    named = f"no NVIDIA driver: {stub} is the CUDA toolkit's stub"
    assert f"driver  not ok: {named}" in host("doctor")
    assert named in host.fails("run", "sum", *host.save(x=[1.0]), "-o", "out", status=1)


def test_the_stub_of_the_driver_does_not_choose_the_compiler(host, both, stub):
    host.set(ROWJIT_NVRTC=both[0])
    assert compiler_of(host)[0].startswith("13.")
    host.serve_from(both[1])
    host.set(ROWJIT_LOG=1)
    assert "-nvrtc13." in host.run("explain", *KERNEL, "--rows", 1).stderr
