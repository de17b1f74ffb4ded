import os
import shutil
import subprocess

import numpy as np
import pytest


class Cli:
    """Runs the rowjit command in a folder of its own, with a cache of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache"
        self.env = {**os.environ, "ROWJIT_CACHE_DIR": str(self.cache)}

    def start(self, *words, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [os.environ["ROWJIT_CLI"], *map(str, words)]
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


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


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
