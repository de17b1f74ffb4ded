"""swiglu, geglu and rotary."""

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend

import rowjit.torch as rj
from support import DEVICE, HAS_GPU, OperatorCalls, assert_matches, assert_near, randn, tensor

# Inductor's CPU back end would spend minutes in the C++ compiler.
BACKEND = "inductor" if HAS_GPU else "aot_eager"

GATED = {
    "swiglu": (rj.swiglu, F.silu),
    "geglu": (rj.geglu, F.gelu),
    "tanh geglu": (
        lambda gate, up: rj.geglu(gate, up, approximate="tanh"),
        lambda gate: F.gelu(gate, approximate="tanh"),
    ),
}


def packed_swiglu(packed):
    gate, up = packed.chunk(2, -1)
    return F.silu(gate) * up


def rotated(x, cos, sin, interleaved=False):
    """As a product of complex numbers."""
    pairs = cos.shape[-1]
    shape, axis = ((pairs, 2), -1) if interleaved else ((2, pairs), -2)
    points = torch.complex(*x[..., : 2 * pairs].unflatten(-1, shape).unbind(axis))
    turned = points * torch.complex(cos.to(x.dtype), sin.to(x.dtype))
    parts = torch.stack([turned.real, turned.imag], axis).flatten(-2)
    return torch.cat([parts, x[..., 2 * pairs :]], -1)


def cos_and_sin(*shape):
    angle = 7 * torch.rand(shape, device=DEVICE)
    return angle.cos(), angle.sin()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", GATED)
def test_gated_halves_of_a_projection(name, dtype):
    function, activation = GATED[name]
    assert_matches(
        lambda x: function(*x.chunk(2, -1)),
        lambda x: activation(x[..., :77]) * x[..., 77:],
        randn(4, 3, 154, dtype=dtype),
    )


def test_swiglu_leaves_what_others_have_saved():
    assert_matches(
        lambda x: rj.swiglu(*[x.exp()] * 2), lambda x: F.silu(x.exp()) * x.exp(), randn(3, 8)
    )


def test_packed_swiglu_writes_its_gradient_whole():
    packed = randn(2, 3, 80, dtype=torch.bfloat16)
    assert_matches(rj.swiglu, packed_swiglu, packed)
    with OperatorCalls() as seen:
        rj.swiglu(packed).sum().backward()
    assert [[each.shape[-1] for each in call.outputs] for call in seen.calls] == [[40], [80]]


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("cols", "angles", "dtype"),
    [(64, (5, 32), torch.bfloat16), (80, (2, 1, 5, 16), torch.float16), (7, (3,), torch.float32)],
)
def test_rotary_of_the_queries_in_a_packed_projection(cols, angles, dtype, interleaved):
    cos, sin = cos_and_sin(*angles)

    def of_queries(function):
        return lambda qkv: function(qkv[:, :, 0].transpose(1, 2), cos, sin, interleaved=interleaved)

    assert_matches(of_queries(rj.rotary), of_queries(rotated), randn(2, 5, 3, 5, cols, dtype=dtype))


def test_a_quarter_turn():
    def turn(x, pairs, **options):
        cos, sin = tensor([0.0] * pairs), tensor([1.0] * pairs)
        return rj.rotary(tensor(x).float(), cos, sin, **options).tolist()

    assert turn([1, 0, 0, 0], 2, interleaved=True) == [0, 1, 0, 0]
    assert turn([1, 0, 0, 0], 2) == [0, 0, 1, 0]
    assert turn([1, 2, 3, 4, 5, 6, 7, torch.inf], 3) == [-4, -5, -6, 1, 2, 3, 7, torch.inf]


def test_rotary_saves_only_cos_and_sin():
    cos, sin = cos_and_sin(5, 4)
    y = rj.rotary(randn(2, 5, 8), cos, sin)
    assert [each.data_ptr() for each in y.grad_fn.saved_tensors] == [cos.data_ptr(), sin.data_ptr()]


def test_rotary_refuses_a_gradient_for_its_angles():
    x, cos, sin = randn(5, 8), randn(5, 4), randn(5, 4)
    with pytest.raises(NotImplementedError, match="cos or sin requires a gradient"):
        rj.rotary(x, cos.detach(), sin)
    with torch.no_grad():
        assert_near(rj.rotary(x, cos, sin), rotated(x, cos, sin))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: rj.swiglu(x[:, :7]), "swiglu: packed has 7 columns, which cannot be 2"),
        (lambda x: rj.swiglu(x, x[:, :4]), "swiglu: up has 4 columns, gate has 8"),
        (lambda x: rj.geglu(x, x, "sigmoid"), "geglu: approximate is 'sigmoid'"),
        (lambda x: rj.rotary(x, x, x), "cos has 8 columns, x has 8; it must have one for each"),
        (lambda x: rj.rotary(x, x[0, 0], x), "rotary: cos has no axes"),
        (lambda x: rj.rotary(x, x[:, :4], x[:, :3]), r"rotary: sin has shape \(5, 3\)"),
        (lambda x: rj.rotary(x, x[:2, :4], x[:2, :4]), r"rotary: cos has shape \(2, 4\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(randn(5, 8).detach())


def test_compiled_for_any_number_of_tokens():
    def block(x, cos, sin):
        turned = rj.rotary(x.transpose(1, 2), cos, sin, interleaved=True)
        return rj.geglu(rj.swiglu(turned), rj.swiglu(*turned.chunk(2, -1)), "tanh")

    counter = CompileCounterWithBackend(BACKEND)
    compiled = torch.compile(block, backend=counter, fullgraph=True, dynamic=True)
    for tokens in (5, 7):
        x, angles = randn(2, tokens, 3, 16), cos_and_sin(tokens, 6)
        got, expected = compiled(x, *angles), block(x, *angles)
        assert_near(got, expected)
        assert_near(*[torch.autograd.grad(y.sum(), x)[0] for y in (got, expected)])
    assert counter.frame_count == 1
