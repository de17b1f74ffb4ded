"""Named axes, parts, groups, selection and integers, against PyTorch's own functions."""

import math

import pytest
import torch
import torch.nn.functional as F

import rowjit.torch as rj
from formula_examples import adaln, example, floats, int32
from support import (
    DEVICE,
    OperatorCalls,
    assert_formula_matches,
    assert_near,
    profiled_names,
    randn,
    tensor,
)


def check(text, reference, **inputs):
    assert_formula_matches(rj.formula(text), reference, **inputs)


def columns(count):
    return torch.arange(count, device=DEVICE)


@pytest.mark.parametrize("other", ["a", "b", "c", "ab", "ba", "ca", "cb", "cab", "bca"])
@pytest.mark.parametrize("width", ["", "w"])
def test_axes_in_any_order(other, width):
    # Equal sizes would let a mix-up through the checks, and unequal ones a wrong shape.
    text = f"""
        in x[a, b, c, cols], v[{", ".join(other)}{", cols" if width else ""}]
        out y[c, a, b, cols] = x * v
        out s[b, c, a] = sum(x * x * v)
    """

    def reference(x, v):
        spec = f"abcw,{other}{width}"
        return torch.einsum(f"{spec}->cabw", x, v), torch.einsum(f"{spec}->bca", x * x, v)

    for sizes in ({"a": 3, "b": 3, "c": 3, "w": 8}, {"a": 2, "b": 3, "c": 4, "w": 5}):
        x, v = (randn(*[sizes[axis] for axis in axes]) for axes in ("abcw", other + width))
        check(text, reference, x=x, v=v)


def test_no_input_has_all_axes():
    check(
        "in a[m, cols], b[n, cols]\nout d = sum((a - b) ** 2)\nout y = a * b",
        lambda a, b: (torch.cdist(a, b) ** 2, a[:, None] * b),
        **floats(a=(3, 9), b=(4, 9)),
    )


@pytest.mark.parametrize("rows", [(), (2,), (2, 4)])
def test_rows_among_named_axes(rows):
    check(
        "in x[batch, rows, heads, cols], g[heads, batch], t[rows]\nout y = x * g + t",
        lambda x, g, t: torch.einsum("b...hc,hb->b...hc", x, g) + t[..., None, None],
        **floats(x=(2, *rows, 3, 5), g=(3, 2), t=rows),
    )


def test_a_single_element_serves_all_rows():
    check(
        "in x[batch, tokens, cols], t[batch], u[batch, tokens]\nout y = x * t + u",
        lambda x, t, u: x * t + u,
        x=randn(2, 3, 5),
        t=randn(dtype=torch.bfloat16),
        u=randn(),
    )


def test_sums_over_named_axes():
    check(
        """
        in x[batch, tokens, cols], g[batch, cols], w[cols]
        out columns = mean_rows(x * g)
        out total = sqrt(sum_rows(sum((x * w + g) ** 2)))
        """,
        lambda x, g, w: ((x * g[:, None]).mean((0, 1)), (x * w + g[:, None]).norm()),
        **floats(x=(2, 3, 5), g=(2, 5), w=(5,)),
    )


def test_an_optional_input_with_named_axes():
    text = "in x[batch, tokens, cols], g[tokens, 2 * cols]? = 3\nout y = x * g[:cols] + g[cols:]"
    check(text, lambda x: 3 * x + 3, x=randn(2, 3, 4))
    check(text, lambda x, g: x * g[:, :4] + g[:, 4:], x=randn(2, 3, 4), g=randn(3, 8))


def test_gradients_come_from_the_kernel_as_they_are():
    x, shift = randn(2, 3, 16, dtype=torch.bfloat16), randn(2, 16, dtype=torch.bfloat16)
    inputs = {"x": x, "shift": shift, "scale": randn(2, 16, dtype=torch.float16)}
    assert_formula_matches(example("adaln"), adaln, **inputs)
    upstream = torch.ones_like(x)
    names = profiled_names(
        lambda: torch.autograd.grad(example("adaln")(**inputs), [*inputs.values()], upstream)
    )
    assert {name for name in names if name.startswith("aten::")} <= {"aten::is_neg"}


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"scale": (3, 8)}, "batch is 3 in scale, but 2 in x"),
        ({"scale": (2, 1, 8)}, r"scale has 3 axes, but is declared as \[batch, cols\]"),
        ({"x": (6, 8)}, "x has 2 axes"),
        ({"shift": (2, 7)}, "shift has 7 columns, x has 8"),
    ],
)
def test_shapes_that_disagree(shapes, message):
    with pytest.raises(ValueError, match=message):
        example("adaln")(**floats(**{"x": (2, 3, 8), "shift": (2, 8), "scale": (2, 8)} | shapes))


def test_a_width_that_no_cols_gives():
    with pytest.raises(ValueError, match=r"x has 7 columns, which cannot be 2 \* cols"):
        example("swiglu_fp8")(x=randn(2, 7))


PARTS = {
    "x[3:cols - 2] * x[5:]": lambda x: x[..., 3:-2] * x[..., 5:],
    "x[:-1] - x[1:]": lambda x: -x.diff(),
    "x[1::3] * x[2::3]": lambda x: x[..., 1::3] * x[..., 2::3],
    "softmax(x)[2:7]": lambda x: x.softmax(-1)[..., 2:7],
    "softmax(x[4:])[1::2]": lambda x: x[..., 4:].softmax(-1)[..., 1::2],
    "x * sum(x[:4]) + max(x[4:])": lambda x: (
        x * x[..., :4].sum(-1, True) + x[..., 4:].amax(-1, True)
    ),
    "concat(x[5:], x[:5]) * x": lambda x: x.roll(-5, -1) * x,
    "concat(mean(x), x, x * x, 1)": lambda x: torch.cat(
        [x.mean(-1, True), x, x * x, torch.ones_like(x[..., :1])], -1
    ),
    "log_softmax(concat(x, 0))": lambda x: F.pad(x, (0, 1)).log_softmax(-1),
    "interleave(x, -x, x * x)": lambda x: torch.stack([x, -x, x * x], -1).flatten(-2),
    "repeat(x, 3) * col": lambda x: x.repeat_interleave(3, -1) * columns(72),
    "repeat(x[::4], 4) * x": lambda x: x[..., ::4].repeat_interleave(4, -1) * x,
    "(x * col)[6:] * col": lambda x: (x * columns(24))[..., 6:] * columns(18),
    "softmax(max(x, by=4))": lambda x: F.max_pool1d(x, 4).softmax(-1),
    "sum(mean(x, by=2) ** 2, by=4)": lambda x: 4 * F.avg_pool1d(F.avg_pool1d(x, 2) ** 2, 4),
    "x * max(x, by=2) * sum(x, by=8)": lambda x: (
        x
        * F.max_pool1d(x, 2).repeat_interleave(2, -1)
        * (8 * F.avg_pool1d(x, 8)).repeat_interleave(8, -1)
    ),
    "(x - mean(x, by=6)) * rsqrt(var(x, by=6) + 1e-5)": lambda x: F.group_norm(
        x.flatten(0, 1), 4
    ).view_as(x),
    "pick(x, top(x, 5))": lambda x: x.topk(5).values,
    "softmax(pick(2 * x, top(-x, 3)))": lambda x: (2 * x.topk(3, largest=False).values).softmax(-1),
    "pick(x, top(x, 2, by=6))": lambda x: x.unflatten(-1, (4, 6)).topk(2).values.flatten(-2),
    "pick(x[8:], top(x[8:], 3))": lambda x: x[..., 8:].topk(3).values,
    "pick(x, argmax(x, by=8))": lambda x: F.max_pool1d(x, 8),
    "x * (x >= min(pick(x, top(x, 4))))": lambda x: x * (x >= x.topk(4).values[..., -1:]),
    "scatter(softmax(pick(x, top(x, 4))), top(x, 4), cols)": lambda x: x.masked_fill(
        x < x.topk(4).values[..., -1:], -math.inf
    ).softmax(-1),
}


@pytest.mark.parametrize("expression", PARTS)
def test_parts_groups_and_selection(expression):
    check(f"in x[rows, cols]\nout y = {expression}", PARTS[expression], x=randn(2, 3, 24))


def test_weights_of_other_widths():
    text = "in x[rows, 2 * cols], w[2 * cols], b[cols], t[rows]\nh = x * w\n"
    check(
        text + "out y = h[:cols] * sigmoid(h[cols:]) * t + b\nout s = sum_rows(h[cols:])",
        lambda x, w, b, t: (F.glu(x * w) * t[..., None] + b, (x * w)[..., 4:].sum((0, 1))),
        **floats(x=(2, 3, 8), w=(2, 1, 8), b=(3, 4), t=(2, 3)),
    )


BY_GROUP = {
    "sum": lambda x: x.sum(-1, True),
    "mean": lambda x: x.mean(-1, True),
    "max": lambda x: x.amax(-1, True),
    "min": lambda x: x.amin(-1, True),
    "logsumexp": lambda x: x.logsumexp(-1, True),
    "var": lambda x: x.var(-1, correction=0, keepdim=True),
    "norm": lambda x: x.norm(dim=-1, keepdim=True),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
}


@pytest.mark.parametrize("reduction", BY_GROUP)
@pytest.mark.parametrize("size", [8, 7], ids=["short_last_group", "divisor"])
def test_reduction_by_group(reduction, size):
    def reference(x, w):
        groups = (x * w).split(size, -1)
        reduced = [BY_GROUP[reduction](each) for each in groups]
        spread = [r * each for r, each in zip(reduced, x.split(size, -1), strict=True)]
        return torch.cat(reduced, -1), torch.cat(spread, -1)

    text = f"in x[rows, cols], w[cols]\nout r = {reduction}(x * w, by={size})\nout y = r * x"
    check(text, reference, x=randn(3, 21), w=randn(21))


def test_places_in_a_group_count_from_the_start_of_the_row():
    def reference(x):
        groups, starts = x.unflatten(-1, (3, 4)), 4 * columns(3)
        best = groups.topk(2).indices + starts[:, None]
        return groups.argmax(-1) + starts, groups.argmin(-1) + starts, best.flatten(-2)

    text = "out a = argmax(x, by=4)\nout b = argmin(x, by=4)\nout c = top(x, 2, by=4)"
    check("in x[rows, cols]\n" + text, reference, x=randn(5, 12).detach())


def test_a_tie_in_a_group_gives_the_gradient_to_the_first():
    x = tensor([[1.0, 3, 3, 0, 2, 2, 2, 2]]).requires_grad_()
    rj.formula("in x[rows, cols]\nout y = max(x, by=4)")(x=x).sum().backward()
    assert x.grad.tolist() == [[0, 1, 0, 0, 1, 0, 0, 0]]


def test_top_ranks_nan_highest_and_the_first_of_equals():
    x = tensor([[2, -math.inf, math.nan, 2, -math.inf, 5]])
    assert rj.formula("in x[rows, cols]\nout i = top(x, 6)")(x=x).tolist() == [[2, 5, 0, 3, 1, 4]]


def test_load_skips_rows_and_tails():
    def reference(x, length, target):
        logits = x.masked_fill(columns(9) >= length[:, None], -math.inf)
        return logits.softmax(-1), torch.where(target[:, None] >= 0, x[:, 2:], 7).nan_to_num(7)

    x, length = randn(3, 9).detach(), tensor([1, 9, 4])
    x[2, 4:] = math.nan
    text = """
        in x[rows, cols], length[rows]: i64, target[rows]: i64
        out p = softmax(load(x, col < length, -inf))
        out y = load(x[2:], target >= 0, 7)
    """
    check(text, reference, x=x.requires_grad_(), length=length, target=tensor([0, 3, -100]))


def test_pick_of_repeated_columns():
    check(
        "in x[rows, cols], w[cols], i[rows, 12]: i32\nout y = pick(softmax(x) * w, i)",
        lambda x, w, i: (x.softmax(-1) * w).gather(-1, i.long()),
        **floats(x=(4, 5), w=(5,)),
        i=int32(0, 5, 4, 12),
    )


def test_pick_of_the_same_columns_for_each_head():
    check(
        "in x[tokens, heads, cols], i[heads, cols]: i64\nout y = pick(x, i) * x",
        lambda x, i: x.gather(-1, i.expand_as(x)) * x,
        x=randn(3, 3, 10),
        i=int32(0, 10, 3, 10).long(),
    )


def test_pick_outside_the_row():
    function = rj.formula("""
        in x[rows, cols], n[rows, cols]: i32, i[rows, 4]: i64
        out y = pick(x, i)
        out m = pick(n, i)
    """)
    x = tensor([[1.0, 2, 3]]).requires_grad_()
    y, m = function(x=x, n=tensor([[4, 5, 2**31 - 1]]).int(), i=tensor([[-1, 2, 3, 2**32]]))
    assert_near(y, [[math.nan, 3, math.nan, math.nan]])
    assert m.tolist() == [[-1, 2**31 - 1, -1, -1]]
    y.backward(torch.ones_like(y))
    assert x.grad.tolist() == [[0, 0, 1]]


def test_scatter_adds_repeats_and_leaves_out_what_is_outside():
    def reference(x, v, i):
        is_inside = (i >= 0) & (i < 6)
        added = torch.zeros_like(x).scatter_add(-1, i.long().clamp(0, 5), v * is_inside)
        return (x * added).softmax(-1), added[:, :3]

    text = """
        in x[rows, cols], v[rows, 10], i[rows, 10]: i32
        out y = softmax(x * scatter(v, i, cols))
        out narrow = scatter(v, i, 3)
    """
    check(text, reference, **floats(x=(4, 6), v=(4, 10)), i=int32(-2, 8, 4, 10))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integer_matrices(dtype):
    a, b = int32(-(2**31), 2**31, 3, 17).to(dtype), int32(1, 20, 3, 17).to(dtype)
    text = """
        in a[rows, cols]: i32, b[rows, cols]: i32
        out quotient = a // -b
        out remainder = a % -b
        out shifted = (a << b) + (a >> b)
        out bits = xor(a, b) & ~b | 64
        out low: i32 = a * 5
    """

    def reference(a, b):
        a, b = a.long(), b.long()
        return a // -b, a % -b, (a << b) + (a >> b), (a ^ b) & ~b | 64, (a * 5).int()

    check(text, reference, a=a, b=b)


@pytest.mark.parametrize("watches", [False, True])
def test_bytes(watches):
    function = rj.formula("""
        in q[rows, cols / 2]: u8, scale[rows, cols / 8]
        out y = (interleave(q & 15, q >> 4) - 8) * repeat(scale, 8)
        out swapped: u8 = q << 4 | q >> 4
    """)

    def reference(q, scale):
        nibbles = torch.stack([q & 15, q >> 4], -1).flatten(-2).double()
        return (nibbles - 8) * scale.repeat_interleave(8, -1), q << 4 | q >> 4

    inputs = {"q": int32(0, 256, 3, 16).byte(), "scale": randn(3, 4)}
    with OperatorCalls() if watches else torch.enable_grad():
        assert function(**inputs).swapped.dtype == torch.uint8
        assert_formula_matches(function, reference, **inputs)
        with pytest.raises((TypeError, ValueError), match="q is i(nt)?8; it must be u8"):
            function(**inputs | {"q": inputs["q"].char()})


def test_a_scale_that_is_a_power_of_two_is_exact():
    function = rj.formula("in x[rows, cols]\nout s: f32 = ceil_pow2(max(abs(x), by=2) / 448)")
    assert function(x=tensor([[0.013671875, 0, 0.0137, 0]])).tolist() == [[2**-15, 2**-14]]
