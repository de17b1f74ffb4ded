"""A cache that another user could write to is not used, unless the user says so."""

import grp
import os
import pwd

import pytest

STRANGER = 54321


def share(request, path, how):
    """Gives the words with which rowjit should name the other writers."""
    if how == "world":
        path.chmod(path.stat().st_mode | 0o002)
        return "everyone"
    request.getfixturevalue("root")
    if how == "owner":
        os.chown(path, STRANGER, -1)
        return f"user {STRANGER}"
    os.chown(path, -1, STRANGER)
    path.chmod(path.stat().st_mode | 0o020)
    return f"group {STRANGER}"


@pytest.mark.parametrize("how", ["world", "group", "owner"])
@pytest.mark.parametrize("what", ["folder", "read-only folder", "entry"])
def test_what_others_could_write_needs_the_override(request, warm, what, how):
    others = share(request, warm.entries()[0] if what == "entry" else warm.cache, how)
    if what == "read-only folder":
        warm.set(ROWJIT_READ_ONLY_DIRS=warm.cache, ROWJIT_CACHE_DIR="other")
    warm.set(ROWJIT_CACHE_ONLY=1)
    (warning,) = warm.client("run", status=1).warnings
    assert f"{others} could" in warning

    warm.set(ROWJIT_TRUST_SHARED_CACHE=1)
    report = warm.client("run")
    assert (report.hits, report.warnings) == (1, [])


def test_an_untrusted_folder_is_not_written_either(request, host):
    host.cache.mkdir()
    share(request, host.cache, "world")
    (warning,) = host.churn(0, 3).warnings
    assert "ROWJIT_TRUST_SHARED_CACHE=1" in warning
    assert "not ok: not using the cache folder" in host("doctor")
    kernel = ("sum", "--cols", 4, "--dtype", "f32", "--alignment", "aligned")
    assert "cannot store kernels" in host.fails("precompile", *kernel, status=1)
    assert not list(host.cache.iterdir())


def test_an_untrusted_entry_is_replaced(request, host):
    host.churn(0, 1)
    share(request, host.entries()[0], "world")
    assert host.churn(0, 1).builds == 1
    assert host.churn(0, 1).builds == 0


def test_an_untrusted_tuning_file_gives_the_default(request, warm):
    warm.client("tune threads=64")
    share(request, next(warm.cache.glob("tuned/*/*.json")), "world")
    report = warm.client("run")
    assert report.hits == 1
    assert ["everyone could have written it" in warning for warning in report.warnings] == [True]

    warm.set(ROWJIT_TRUST_SHARED_CACHE=1, ROWJIT_LOG=1)
    assert "as tuned" in warm.client("run").errors


@pytest.mark.parametrize("umask", [0o000, 0o002, 0o077], ids=oct)
def test_rowjit_trusts_what_it_made_under_any_umask(host, umask):
    host.client("tune threads=64", "run", umask=umask)
    report = host.client("run")
    assert (report.hits, report.compiles, report.warnings) == (1, 0, [])
    assert all(path.stat().st_mode & 0o022 == 0 for path in (host.cache, *host.cache.rglob("*")))


def test_a_group_of_ones_own_is_no_other_user(warm):
    try:
        user = pwd.getpwuid(os.geteuid())
        group = grp.getgrgid(warm.cache.stat().st_gid)
    except KeyError:
        pytest.skip("needs a user and a group with names")
    if (group.gr_name, group.gr_gid) != (user.pw_name, user.pw_gid) or group.gr_mem:
        pytest.skip("needs a user with a group of its own")
    warm.cache.chmod(0o775)
    warm.entries()[0].chmod(0o664)
    report = warm.client("run")
    assert (report.hits, report.warnings) == (1, [])


@pytest.mark.usefixtures("root")
def test_users_can_share_a_folder_if_they_say_so(host):
    host.cache.mkdir()
    host.cache.chmod(0o777)
    host.set(ROWJIT_TRUST_SHARED_CACHE=1)
    host.client("nobody", "run")
    report = host.client("run")
    assert (report.hits, report.warnings) == (1, [])
