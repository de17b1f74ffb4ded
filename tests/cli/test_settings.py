"""Counters, the log, line information, and the variables that switch such things on."""

import re
from pathlib import Path

import pytest

KERNEL = ("sum", "--cols", 4, "--dtype", "f32")


def test_counters_and_the_log_tell_what_happened(warm):
    quiet = warm.client("run")
    assert (quiet.hits, quiet.misses, quiet.compile_seconds, quiet.errors) == (1, 0, 0, "")

    warm.set(ROWJIT_LOG=1)
    report = warm.client("launch", "run", "run cols=8", "run cols=8")
    assert (report.hits, report.misses, report.compiles) == (1, 1, 1)
    assert report.compile_seconds > 0
    assert re.findall(r"^rowjit: (.*) sum of (\d) columns", report.errors, re.MULTILINE) == [
        ("read", "4"),
        ("GPU 0 runs", "4"),
        ("compiled", "8"),
        ("GPU 0 runs", "8"),
    ]


def test_a_cubin_with_line_information_names_files_that_exist(warm):
    folder = warm.folder / "it's 100% (odd) ??" / "$lines"
    warm.set(ROWJIT_LINE_INFO_DIR=folder.relative_to(warm.folder))
    warm("source", *KERNEL, "--emit", "cubin", "-o", "k.cubin")
    # DWARF has a list of folders and one of names.
    cubin = (warm.folder / "k.cubin").read_bytes().decode("latin-1")
    assert ".debug_line" in cubin
    folders = [Path(name) for name in re.findall(f"{re.escape(str(warm.folder))}[^\0]*", cubin)]
    names = set(re.findall(r"\0([\w-]+\.cuh?)\0", cubin))
    assert set(folders) == {folder, folder / "rowjit"}
    assert all(any((each / name).is_file() for each in folders) for name in names)
    (source,) = folder.glob("*.cu")
    assert source.name in names
    assert source.read_text() == warm("source", *KERNEL)

    source.unlink()
    assert warm.client("run rows=9999").hits == 1
    assert source.exists()


def test_line_information_that_cannot_be_saved_is_an_error(warm):
    warm.set(ROWJIT_LINE_INFO_DIR=warm.write("a file", ""))
    assert "cannot make the folder" in warm.client("run", status=1).errors


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("ROWJIT_BATCH_INVARIANT", "maybe"),
        ("ROWJIT_CACHE_ONLY", "2"),
        ("ROWJIT_LOG", "log.txt"),
        ("ROWJIT_TRUST_SHARED_CACHE", "all"),
        ("ROWJIT_MAX_CACHE_BYTES", "-1"),
        ("ROWJIT_LINE_INFO_DIR", 'a"b'),
        ("ROWJIT_LINE_INFO_DIR", "a\\b"),
        ("ROWJIT_LINE_INFO_DIR", "für"),
    ],
)
def test_a_wrong_value_is_named_before_any_work(host, variable, value):
    host.set(**{variable: value})
    for message in (
        host.client("run", status=1).errors,
        host.fails("doctor"),
        host.fails("explain", *KERNEL),
    ):
        assert variable in message
        assert value in message
    assert not list(host.folder.iterdir())


def test_an_empty_variable_is_as_good_as_unset(warm):
    names = ["BATCH_INVARIANT", "CACHE_ONLY", "LOG", "TRUST_SHARED_CACHE", "MAX_CACHE_BYTES"]
    names += ["LINE_INFO_DIR", "RECORD_TO", "READ_ONLY_DIRS"]
    warm.set(**{f"ROWJIT_{name}": "" for name in names})
    report = warm.client("run")
    assert (report.hits, report.errors) == (1, "")
    assert list(warm.folder.iterdir()) == [warm.cache]
