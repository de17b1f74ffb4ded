"""Each backward operation against finite differences of its formula, written in NumPy."""

import numpy as np
import pytest
from references import close, gradient_of

RANDOM = np.random.default_rng(0)
X, DY = RANDOM.normal(size=(2, 4, 3, 7))
TARGET = np.array([[0, 5, -100], [1, 2, 3], [-100, 4, 4], [5, 0, 1]])


def logsumexp(x):
    return np.log(np.exp(x).sum(-1, keepdims=True))


@pytest.mark.parametrize(("op", "finish"), [("softmax", np.exp), ("log_softmax", np.positive)])
def test_softmax(cli, device, op, finish):
    def forward(x):
        return finish(-2 * x - logsumexp(-2 * x))

    inputs = cli.save(y=forward(X), dy=DY)
    cli("run", f"{op}_backward", *inputs, "scale=-2", "-o", "out", "--device", device, "--check")
    close(cli.load("dx"), gradient_of(lambda x: (forward(x) * DY).sum(), X))


def test_logsumexp(cli, device):
    cli(
        "run", "logsumexp_backward", *cli.save(x=X, dy=DY[..., :1]), "-o", "out", "--device", device
    )
    close(cli.load("dx"), gradient_of(lambda x: (logsumexp(x) * DY[..., :1]).sum(), X))


@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize("weight_shape", [(7,), (3, 7)])
def test_norms(cli, device, op, weight_shape):
    weight = RANDOM.normal(size=weight_shape)

    def statistics(x):
        mean = x.mean(-1, keepdims=True) * (op == "layer_norm")
        return mean, 1 / np.sqrt(((x - mean) ** 2).mean(-1, keepdims=True) + 0.1)

    def objective(x, weight, bias):
        mean, rstd = statistics(x)
        return (((x - mean) * rstd * (1 + weight) + bias) * DY + x * DY[::-1]).sum()

    mean, rstd = statistics(X)
    inputs = cli.save(x=X, dy=DY, rstd=rstd, weight=weight, dresidual_out=DY[::-1])
    inputs += cli.save(mean=mean) if op == "layer_norm" else []
    options = ("weight_offset=1", "--set", "dbias=true", "--check")
    cli("run", f"{op}_backward", *inputs, *options, "-o", "out", "--device", device)
    close(cli.load("dx"), gradient_of(lambda x: objective(x, weight, 0), X))
    close(cli.load("dweight"), gradient_of(lambda w: objective(X, w, 0), weight))
    close(cli.load("dbias"), gradient_of(lambda b: objective(X, weight, b), weight))


def test_cross_entropy_with_everything(cli, device):
    weight = RANDOM.uniform(0.5, 2, size=7)
    counts = TARGET >= 0
    one_hot = np.eye(6)[TARGET.clip(0)]
    batch_weight = (weight[TARGET.clip(0)] * counts).sum()

    def losses(x):
        z = 3 * np.tanh(1.5 * x[..., :6] / 3)
        wanted = (0.8 * one_hot + 0.2 / 6) * weight[:6]
        return ((wanted * (logsumexp(z) - z)).sum(-1) + 0.1 * logsumexp(z)[..., 0] ** 2) * counts

    inputs = cli.save(x=X, target=TARGET, class_weight=weight, dloss=DY[..., 0])
    numbers = ["softcap=3", "logit_scale=1.5", "valid_cols=6", "label_smoothing=0.2", "z_loss=0.1"]
    rest = (*inputs, *numbers, "average=true", "-o", "out", "--device", device, "--check")
    expected = gradient_of(lambda x: (losses(x) * DY[..., 0]).sum() / batch_weight, X)
    cli("run", "cross_entropy_backward", *rest)
    close(cli.load("dx"), expected)
    cli("run", "cross_entropy", *rest, "--set", "dx=true,total=true")
    close(cli.load("dx"), expected)
    close(cli.load("loss"), losses(X))
    close(cli.load("total"), losses(X).sum() / batch_weight)


@pytest.mark.parametrize(
    ("number", "cause"),
    [
        ("label_smoothing=1.5", "label_smoothing must be at most 1"),
        ("softcap=-1", "softcap must be at least 0"),
        ("softcap=true", "needs a value"),
        ("valid_cols=8", "valid_cols is 8, but x has 7 columns"),
        ("average=2", "average must be 0 or 1"),
    ],
)
def test_a_wrong_number_is_named(cli, number, cause):
    inputs = cli.save(x=X, target=TARGET)
    assert cause in cli.fails("run", "cross_entropy", *inputs, number, "-o", "out")
