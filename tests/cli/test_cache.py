"""Where the cache lives, what its key holds, its limit, and `rowjit cache`."""

import os
import shutil
import time

KERNEL = ("sum", "--cols", 4, "--dtype", "f32")


def age(path, minutes):
    os.utime(path, (time.time() - 60 * minutes,) * 2)


def bytes_in(host):
    return sum(path.stat().st_size for path in host.cache.iterdir())


def test_verify_prune_and_clear(cli):
    cli("precompile", *KERNEL)
    (cli.cache / "notes.txt").write_text("mine")
    entry = next(cli.cache.glob("*.kernel"))
    entry.write_bytes(entry.read_bytes()[:-1])
    verdict = cli.run("cache", "verify")
    assert verdict.returncode == 1
    assert entry.name in verdict.stdout
    assert "removed 1 file" in cli("cache", "prune")
    assert "4 sound, 0 damaged" in cli("cache", "verify")
    cli("cache", "clear")
    assert [path.name for path in cli.cache.iterdir()] == ["notes.txt"]


def test_the_list_tells_entries_apart(host):
    host("precompile", "softmax", "--cols", 16384, "--dtype", "f32")
    for text in ("max(x)", "min(x)"):
        host.write("same.row", f"in x[rows, cols]\nout y = {text}")
        host.client("kernel op=same.row")
    host.client("kernel", "kernel threads=2")
    for variables in ({"ROWJIT_BATCH_INVARIANT": 1}, {"ROWJIT_LINE_INFO_DIR": "lines"}):
        host.set(**variables)
        host.client("kernel")
    lines = host("cache", "list").splitlines()[:-1]
    descriptions = {line.partition("NVRTC")[2] for line in lines}
    assert len(descriptions) == len(host.entries())
    for words in ("few rows, aligned", "many rows, shifted", "any rows, aligned;", "cluster 2"):
        assert any(words in description for description in descriptions)


def test_where_the_cache_lives(cli):
    del cli.env["ROWJIT_CACHE_DIR"]
    cli.env.update(HOME="/home/a", XDG_CACHE_HOME="/b")
    assert "in /b/rowjit:" in cli("cache")
    del cli.env["XDG_CACHE_HOME"]
    assert "in /home/a/.cache/rowjit:" in cli("cache")
    del cli.env["HOME"]
    assert "set ROWJIT_CACHE_DIR" in cli.fails("precompile", *KERNEL, status=1)


def test_another_architecture_or_option_is_a_miss(warm):
    assert warm.client("kernel").compiles == 0
    assert warm.client("kernel arch=sm_80").compiles == 1
    warm.set(ROWJIT_BATCH_INVARIANT=1)
    assert warm.client("kernel").compiles == 1
    assert len(warm.entries()) == 3


def test_the_install_and_the_cache_can_move(warm):
    moved = warm.folder / "else where"
    moved.mkdir()
    program = shutil.copy(os.environ["ROWJIT_CLI"], moved)
    warm.set(ROWJIT_CACHE_DIR=warm.cache.rename(moved / "kernels"), ROWJIT_LOG=1)
    result = warm.run("explain", *KERNEL, "--rows", 1, program=program)
    assert result.returncode == 0
    assert "read sum" in result.stderr
    assert "compiled" not in result.stderr


def test_all_row_counts_share_two_kernels(host):
    report = host.client(*(f"run cols=2048 rows={rows}" for rows in range(1, 16385)))
    assert (report.launches, report.compiles) == (16384, 2)


def test_writers_keep_to_the_limit_and_a_reader_is_unharmed(host):
    limit = 100_000
    host.set(ROWJIT_MAX_CACHE_BYTES=limit)
    work = [(0, 1000), (1000, 1000), (2000, 1000), (0, 50, 200)]
    processes = [host.start(*numbers, program=host.programs / "churn") for numbers in work]
    for process in processes:
        assert process.communicate(timeout=120)[1] == ""
        assert process.returncode == 0
    assert limit / 2 < bytes_in(host) <= limit
    assert "0 damaged" in host("cache", "verify")


def test_what_was_used_longest_ago_goes_first(host):
    files = []
    for number in range(10):
        host.churn(number, 1)
        (new,) = set(host.entries()) - set(files)
        age(new, minutes=100 - number)
        files.append(new)
    assert host.churn(0, 1).builds == 0
    host.set(ROWJIT_MAX_CACHE_BYTES=bytes_in(host), ROWJIT_LOG=1)
    assert "evicted 3 kernels" in host.churn(10, 1).errors
    assert [number for number, file in enumerate(files) if not file.exists()] == [1, 2, 3]


def test_eviction_takes_only_its_own_files_and_only_from_the_writable_folder(warm, small_cache):
    (entry,) = warm.entries()
    leftover = entry.with_name(entry.name + ".0123456789abcdef.tmp")
    others = [entry.with_name(entry.name + ".backup"), warm.cache / "notes.kernel"]
    for path in (leftover, *others):
        path.write_bytes(bytes(10_000))
        age(path, minutes=60)
    warm.set(ROWJIT_MAX_CACHE_BYTES="2K", ROWJIT_READ_ONLY_DIRS=small_cache)
    warm.churn(0, 5)
    assert not entry.exists()
    assert not leftover.exists()
    assert all(path.exists() for path in (*others, small_cache / entry.name))


def test_a_kernel_that_can_never_fit_evicts_nothing(host):
    host.set(ROWJIT_MAX_CACHE_BYTES=2000)
    host.churn(0, 1)
    before = host.entries()
    (warning,) = host.client("run").warnings
    assert "ROWJIT_MAX_CACHE_BYTES" in warning
    assert host.entries() == before != []


def test_a_limit_of_zero_is_none(host):
    host.set(ROWJIT_MAX_CACHE_BYTES=0)
    host.churn(0, 20)
    assert len(host.entries()) == 20
