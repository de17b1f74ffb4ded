import copy
import pickle

import pytest
import torch

import rowjit.torch as rj
from support import (
    DEVICE,
    FLOATS,
    OperatorCalls,
    assert_matches,
    assert_near,
    randn,
    tensor,
)

AFFINE = "in x[rows, cols], t[rows], w[cols], b[cols], gain = 2\nout y = gain * x * t * w + b"


def by_position(function, *names, **fixed):
    return lambda *tensors: function(**dict(zip(names, tensors, strict=True)), **fixed)


def affine(x, t, w, b):
    return 2 * x * t.unsqueeze(-1) * w + b


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shapes",
    [
        [(4, 3, 40), (4, 3), (40,), (40,)],
        [(4, 3, 40), (), (3, 40), (3, 40)],
        [(4, 3, 40), (4, 3), (3, 40), (40,)],
        [(4, 3, 40), (4, 3), (4, 1, 40), (3, 40)],
        [(40,), (), (40,), (40,)],
        [(4, 0, 40), (), (40,), (40,)],
    ],
    ids=["plain", "shared_and_per_head", "one_per_head", "per_sample", "one_row", "empty"],
)
def test_shapes(shapes, dtype):
    function = by_position(rj.formula(AFFINE), "x", "t", "w", "b")
    inputs = [randn(*shape, dtype=dtype) for shape in shapes]
    assert function(*inputs).dtype == dtype
    assert_matches(function, affine, *inputs)


def test_per_row_input_that_keeps_its_axis():
    function = by_position(rj.formula("in x[rows, cols], t[rows]\nout y = x * t"), "x", "t")
    assert_matches(function, torch.mul, randn(5, 9), randn(5, 1))


def test_strided_inputs_and_a_broadcast_gradient():
    def through_views(function):
        return lambda x, t, w: function(
            x.permute(2, 1, 0), t[::2].expand(4, 3), w[::2], w[:40]
        ).sum()

    function = through_views(by_position(rj.formula(AFFINE), "x", "t", "w", "b"))
    assert_matches(function, through_views(affine), randn(40, 3, 4), randn(6), randn(80))


SUMS = """
in x[rows, cols], w[cols]
out y = x * w
out norms = sum(x * x)
out columns = sum_rows(y * y)
out total = sqrt(sum_rows(norms))
"""


def sums(x, w):
    return x * w, x.square().sum(-1), (x * w).square().sum(0), x.norm()


@pytest.mark.parametrize("used", [(0, 1, 2, 3), (0,), (1,), (2,), (3,)])
def test_outputs_of_every_extent_with_any_left_unused(used):
    def picked(function):
        # w reaches only some of the outputs, and PyTorch refuses an input that is not used.
        return lambda x, w: [function(x, w)[i] + 0 * w.sum() for i in used]

    function = by_position(rj.formula(SUMS), "x", "w")
    assert_matches(picked(function), picked(sums), randn(5, 33), randn(33))


def test_only_what_is_needed_is_computed():
    function, x, w = rj.formula(SUMS), randn(5, 33), randn(33).detach()
    with OperatorCalls() as seen:
        with torch.no_grad():
            result = function(x=x, w=w)
        function(x=x, w=w).total.backward()
    assert result._fields == ("y", "norms", "columns", "total")
    inferred, recorded, backward = ([each.shape for each in call.outputs] for call in seen.calls)
    assert recorded == [*inferred, ()]
    assert backward == [x.shape]


@pytest.mark.parametrize("compiles", [False, True])
def test_optional_inputs(compiles):
    function = rj.formula("in x[rows, cols], w[cols]? = 1, t[rows]? = mean(x)\nout y = (x - t) * w")
    if compiles:
        function = torch.compile(function, fullgraph=True, backend="aot_eager")

    def reference(x, w=1):
        return (x - x.mean(-1, keepdim=True)) * w

    x, w, t = randn(3, 8), randn(8), randn(3, 1)
    assert_matches(lambda x: function(x=x, w=None), reference, x)
    assert_matches(by_position(function, "x", "w"), reference, x, w)
    assert_matches(by_position(function, "x", "t"), torch.sub, x, t)


def test_row_count():
    x = randn(2, 3, 8)
    assert_near(rj.formula("in x[rows, cols]\nout y = x / rows")(x=x), x.double() / 6)


def test_8_bit_and_boolean_outputs():
    function = rj.formula("""
        in x[rows, cols], keep[rows, cols]: bool
        out a: e4m3 = x
        out b: e5m2 = x
        out c: i8 = where(keep, x, 0)
        out positive = x > 0
        out best = argmax(x)
    """)
    x, keep = (randn(4, 50) * 20).detach().requires_grad_(), randn(4, 50) > 0
    result = function(x=x, keep=keep)
    expected = [
        x.to(torch.float8_e4m3fn),
        x.to(torch.float8_e5m2),
        (x * keep).round().to(torch.int8),
        x > 0,
        x.argmax(-1),
    ]
    for got, wanted in zip(result, expected, strict=True):
        assert got.dtype == wanted.dtype
        assert torch.equal(got.float(), wanted.float())
    (2 * result.a.float()).sum().backward()
    assert_near(x.grad, torch.full_like(x, 2))


def test_8_bit_inputs():
    function = rj.formula("in q[rows, cols]: e4m3, n[cols]: i8, s[rows]\nout y = q * n * s")
    q = randn(4, 50).detach().to(torch.float8_e4m3fn).requires_grad_()
    n, s = torch.arange(-25, 25, device=DEVICE).to(torch.int8), tensor([0.5, 1, 2, 4.0])
    y = function(q=q, n=n, s=s)
    assert y.dtype == torch.float32
    assert_near(y, q.double() * n * s[:, None])
    y.sum().backward()
    assert torch.equal(q.grad.float(), (n * s[:, None]).to(q.dtype).float())
    with pytest.raises(TypeError, match="q is float8_e5m2; it must be e4m3"):
        function(q=q.to(torch.float8_e5m2), n=n, s=s)


def test_integers_are_exact():
    function = rj.formula(
        "in x[rows, cols], start: i64, step: i64 = 3\nout i = start + step * argmax(x)"
    )
    x = randn(4, 9)
    assert torch.equal(function(x=x, start=2**40 + 1), 2**40 + 1 + 3 * x.argmax(-1))


def test_names_that_python_or_the_package_uses():
    function = rj.formula("""
        in self[rows, cols], lambda[cols], dweight[rows], average, inputs = 1, dself = 1
        out class = self * lambda
        out class_ = self * dweight * average
        out count = sum(self) * inputs * dself
    """)

    def reference(x, w, t):
        return x * w, x * t[:, None] * 3, x.sum(-1)

    inputs = (randn(4, 9), randn(9), randn(4))
    call = by_position(function, "self", "lambda", "dweight", average=3)
    assert_matches(call, reference, *inputs)
    result = call(*inputs)
    assert result._fields == ("class__", "class_", "count")
    assert getattr(result, "class") is result[0]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"w": None}, TypeError, "affine: the input w is missing"),
        ({"gian": 1}, TypeError, "there is no input gian; the inputs are x, t, w, b, gain"),
        ({"y": 1}, TypeError, "there is no input y"),
        ({"gain": torch.ones(())}, TypeError, "gain is of type Tensor; it must be a number"),
        ({"t": 1.0}, TypeError, "t is of type float; it must be a tensor"),
        ({"w": torch.ones(7, device=DEVICE)}, ValueError, r"affine: w has shape \(7"),
        ({"x": torch.ones((), device=DEVICE)}, ValueError, "x has no axes"),
    ],
)
def test_bad_call(change, error, message):
    inputs = {"x": randn(4, 8), "t": randn(4), "w": randn(8), "b": randn(8), **change}
    with pytest.raises(error, match=message):
        rj.formula(AFFINE, "affine")(**{k: v for k, v in inputs.items() if v is not None})


def test_number_without_a_default():
    function = rj.formula("in x[rows, cols], k: i64\nout y = x * k")
    with pytest.raises(TypeError, match="the input k is missing"):
        function(x=randn(2, 3))
    with pytest.raises(TypeError, match="k is of type float; it must be an int"):
        function(x=randn(2, 3), k=1.5)


def test_as_many_operands_as_there_may_be():
    names = [f"x{i}" for i in range(24)]
    text = "".join(
        f"in {name}[{'cols' if i % 2 else 'rows, cols'}]\n" for i, name in enumerate(names)
    )
    text += "".join(f"out y{i} = x{2 * i} * x{2 * i + 1} + x{16 + i} * x0\n" for i in range(8))

    def reference(*x):
        return [x[2 * i] * x[2 * i + 1] + x[16 + i] * x[0] for i in range(8)]

    function = by_position(rj.formula(text), *names)
    inputs = [randn(8) if i % 2 else randn(3, 8) for i in range(24)]
    assert_matches(function, reference, *inputs)
    with OperatorCalls():
        assert_matches(function, reference, *inputs)


def test_too_many_operands_for_a_backward():
    names = [f"x{i}" for i in range(31)]
    inputs = "".join(f"in {name}[rows, cols]\n" for name in names)
    sums = " * ".join(f"sum_rows(sum({name}))" for name in names[:3])
    total = rj.formula(f"{inputs}out total = {sums}", "wide")(**dict.fromkeys(names, randn(2, 3)))
    with pytest.raises(NotImplementedError, match="wide has no backward: it would have 66"):
        total.backward()


def test_errors_give_the_place(tmp_path):
    text = "in x[rows, cols]\nout y = x * wieght"
    with pytest.raises(ValueError, match="^mine:2:13: unknown name 'wieght'"):
        rj.formula(text, "mine")
    (tmp_path / "bad.row").write_text(text)
    with pytest.raises(ValueError, match="bad.row:2:13: unknown name"):
        rj.formula(tmp_path / "bad.row")
    with pytest.raises(ValueError, match="pass a file as a pathlib.Path"):
        rj.formula("gated.row")
    with pytest.raises(FileNotFoundError):
        rj.formula(tmp_path / "absent.row")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_from_windows(tmp_path, encoding):
    path = tmp_path / "twice.row"
    path.write_bytes("# × 2\r\nin x[rows, cols]\r\nout y = 2 * x\r\n".encode(encoding))
    x = randn(2, 5)
    assert_near(rj.formula(path)(x=x), 2 * x)
    assert repr(rj.formula(path)) == "<rowjit formula twice(x)>"
    assert repr(rj.formula(path, "double")) == "<rowjit formula double(x)>"


def test_copies_are_the_same_function():
    function = rj.formula(AFFINE, "affine")
    assert rj.formula(AFFINE, "affine") is function
    assert copy.deepcopy(function) is function
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(("declared", "dtype"), [("", torch.float32), (": i32", torch.int32)])
def test_a_count_is_exact(declared, dtype):
    rank = rj.formula(f"in x[rows, cols], t[rows]: i64\nout rank{declared} = sum(x >= pick(x, t))")
    got = rank(x=torch.zeros(1, 1001, dtype=torch.bfloat16, device=DEVICE), t=tensor([5]))
    assert (got.dtype, got.tolist()) == (dtype, [1001])


def test_the_mean_of_no_rows_is_nan():
    function = rj.formula(
        "in x[rows, cols]\nout a = mean_rows(x)\nout b = mean_rows(sum(x))\nout c = sum_rows(x) / 2"
    )
    a, b, c = function(x=randn(0, 3))
    assert a.isnan().all()
    assert b.isnan()
    assert c.tolist() == [0, 0, 0]


def test_a_number_may_be_infinite():
    fill = rj.formula("in x[rows, cols], fill = -inf\nout y = where(col < 1, x, fill)")
    x = tensor([[1.0, 2]])
    assert fill(x=x).tolist() == [[1, -torch.inf]]
    assert fill(x=x, fill=torch.inf).tolist() == [[1, torch.inf]]


@pytest.mark.parametrize("shape", [(1,), (1, 1), (2, 1, 1), (1, 3, 1)])
def test_a_per_row_input_broadcasts(shape):
    function = rj.formula("in x[rows, cols], t[rows]\nout y = x * t")
    assert_matches(lambda x, t: function(x=x, t=t), torch.mul, randn(2, 3, 5), randn(*shape))


def test_several_results_are_saved_and_loaded(tmp_path):
    result = rj.formula(SUMS)(x=randn(5, 33).detach(), w=randn(33).detach())
    logprob = rj.token_logprob(randn(2, 5).detach(), tensor([0, 1]))
    torch.save([result, logprob], tmp_path / "results.pt")
    for got, expected in zip(torch.load(tmp_path / "results.pt"), [result, logprob], strict=True):
        assert type(got) is type(expected)
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
