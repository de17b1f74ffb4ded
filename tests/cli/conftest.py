import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest


class Cli:
    """Runs the rowjit command in a folder of its own, with a cache of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache"
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name == "ROWJIT_NVRTC" or not name.startswith(("ROWJIT_", "MOCK_"))
        }
        self.env["ROWJIT_CACHE_DIR"] = str(self.cache)

    def start(self, *words, program=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [program or os.environ["ROWJIT_CLI"], *map(str, words)]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.env, text=True, errors="replace", **options
        )

    def run(self, *words, **options):
        process = self.start(*words, **options)
        output, errors = process.communicate(timeout=120)
        return subprocess.CompletedProcess(words, process.returncode, output, errors)

    def __call__(self, *words):
        result = self.run(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def fails(self, *words, status=2):
        """Gives the message of a failure that leaves no file behind."""
        before = set(self.folder.rglob("*.npy*"))
        result = self.run(*words)
        assert result.returncode == status, result.stderr
        assert set(self.folder.rglob("*.npy*")) == before
        return result.stderr

    def save(self, **arrays):
        """Saves the arrays, and gives the words that name them to `run`."""
        for name, array in arrays.items():
            np.save(self.folder / f"in_{name}.npy", array)
        return [f"{name}=in_{name}.npy" for name in arrays]

    def write(self, name, text):
        """Gives the name back."""
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return name

    def load(self, name):
        return np.load(self.folder / "out" / f"{name}.npy")


class Host(Cli):
    """A machine whose driver is the mock, with the programs of tests/processes."""

    def __init__(self, folder):
        if "ROWJIT_TEST_PROGRAMS" not in os.environ:
            pytest.skip("needs ROWJIT_TEST_PROGRAMS, the tests folder of a build")
        super().__init__(folder)
        self.programs = Path(os.environ["ROWJIT_TEST_PROGRAMS"])
        paths = [str(self.programs / "mock"), self.env.get("LD_LIBRARY_PATH")]
        self.env["LD_LIBRARY_PATH"] = ":".join(filter(None, paths))

    def set(self, **variables):
        self.env.update({name: str(value) for name, value in variables.items()})

    def serve_from(self, *folders):
        """From now on it has these read-only folders, and no compiler."""
        self.set(
            ROWJIT_READ_ONLY_DIRS=":".join(map(str, folders)),
            ROWJIT_CACHE_ONLY=1,
            ROWJIT_NVRTC=self.folder / "nowhere",
        )

    def client(self, *steps, status=0, **options):
        """Gives the client's report, with its `errors` and the `warnings` among them."""
        result = self.run(*steps, program=self.programs / "client", **options)
        if result.returncode == 77:
            pytest.skip(result.stderr)
        assert result.returncode == status, result.stderr
        report = json.loads(result.stdout or "{}")
        return SimpleNamespace(**report, errors=result.stderr, warnings=warnings_in(result.stderr))

    def churn(self, *numbers, status=0):
        result = self.run(*numbers, program=self.programs / "churn")
        assert result.returncode == status, result.stderr
        builds = int(result.stdout or 0)
        return SimpleNamespace(
            builds=builds, errors=result.stderr, warnings=warnings_in(result.stderr)
        )

    def entries(self):
        return sorted(self.cache.glob("*.kernel"))


def warnings_in(errors):
    return re.findall(r"^rowjit: warning: (.*)", errors, re.MULTILINE)


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture(scope="session")
def new_host():
    """Makes hosts in folders that other users can reach, unlike those of pytest."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="rowjit-", dir="/tmp") as top:
        os.chmod(top, 0o755)

        def make():
            folder = Path(tempfile.mkdtemp(dir=top)).resolve()
            folder.chmod(0o755)
            return Host(folder)

        yield make
    os.umask(umask)


@pytest.fixture
def host(new_host):
    return new_host()


@pytest.fixture(scope="session")
def small_cache(new_host):
    """A folder with the kernel of the client's bare `run`. Tests must not change it."""
    builder = new_host()
    builder.client("run")
    return builder.cache


@pytest.fixture
def warm(host, small_cache):
    """A host whose cache is a copy of that."""
    shutil.copytree(small_cache, host.cache)
    return host


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root, to give files away")


@pytest.fixture(scope="session")
def has_gpu(tmp_path_factory):
    return "can be compiled and launched" in Cli(tmp_path_factory.mktemp("doctor"))("doctor")


@pytest.fixture
def gpu(has_gpu):
    if not has_gpu:
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def run(cli, device):
    """Runs an operation on arrays with --check, and gives its outputs by name."""

    def outputs_of(op, *words, **arrays):
        shutil.rmtree(cli.folder / "out", ignore_errors=True)
        cli("run", op, *cli.save(**arrays), *words, "-o", "out", "--device", device, "--check")
        return {file.stem: np.load(file) for file in (cli.folder / "out").iterdir()}

    return outputs_of
