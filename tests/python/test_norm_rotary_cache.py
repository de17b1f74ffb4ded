"""norm_rotary_cache."""

import math

import pytest
import torch
import torch.nn.functional as F

import rowjit.torch as rj
from support import DEVICE, assert_near, assert_rounded, tensor

BF16 = torch.bfloat16
Q_HEADS, KV_HEADS, TOKENS = 4, 2, 3
HEADS = {"q_heads": Q_HEADS, "kv_heads": KV_HEADS}


def normal(*shape):
    return torch.randn(shape, device=DEVICE)


def inputs(head=16, pairs=8, dtype=torch.float32):
    angles = 6 * normal(10, pairs)
    qkv = normal(TOKENS, Q_HEADS + 2 * KV_HEADS, head).to(dtype)
    return qkv, tensor([9, 0, 4]), angles.cos(), angles.sin()


def reference(qkv, position, cos, sin, interleaved=False, weights=(None, None), eps=1e-6):
    cos, sin, pairs = cos[position, None], sin[position, None], cos.shape[-1]
    a = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    b = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)

    def turned(x, weight):
        x = x if weight is None else F.rms_norm(x, x.shape[-1:], weight.double(), eps)
        y = x.clone()
        y[..., a], y[..., b] = x[..., a] * cos - x[..., b] * sin, x[..., b] * cos + x[..., a] * sin
        return y

    q, k, v = qkv.double().split([Q_HEADS, KV_HEADS, KV_HEADS], 1)
    return torch.cat([turned(q, weights[0]), turned(k, weights[1]), v], 1)


def keys_and_values(y):
    return y[:, Q_HEADS:].split(KV_HEADS, 1)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    ("head", "pairs", "interleaved", "dtype"),
    [(128, 64, False, BF16), (64, 16, True, torch.float16), (80, 10, False, torch.float32)],
)
def test_heads_and_caches(head, pairs, interleaved, dtype, inplace):
    qkv, *angles = inputs(head, pairs, dtype)
    q_weight, k_weight = normal(2, head)
    expected = reference(qkv, *angles, interleaved, (q_weight + 1, k_weight + 1), 0.1)
    packed, slot = qkv.flatten(1), tensor([7, 0, 2])
    caches = normal(2, 2, 4, KV_HEADS, head).to(dtype)
    wanted = caches.double().flatten(1, 2)
    wanted[:, slot] = torch.stack(keys_and_values(expected))
    version = packed._version
    y = rj.norm_rotary_cache(
        packed,
        *angles,
        **HEADS,
        interleaved=interleaved,
        q_weight=q_weight,
        k_weight=k_weight,
        eps=0.1,
        weight_offset=1,
        slot=slot,
        k_cache=caches[0],
        v_cache=caches[1],
        inplace=inplace,
    )
    assert (y is packed, packed._version > version) == (inplace, inplace)
    assert_near(y, expected.flatten(1))
    assert_near(caches.flatten(1, 2), wanted)


def test_rotary_alone():
    arguments = inputs()
    assert_near(rj.norm_rotary_cache(*arguments, **HEADS), reference(*arguments))


def test_fp8_caches_are_divided_by_their_scales():
    arguments, slot = inputs(), tensor([2, 0, 1]).int()
    k_cache, v_cache = normal(2, TOKENS, KV_HEADS, 16).to(torch.float8_e4m3fn)
    # The second is so small that values saturate.
    scales = {"k_scale": tensor(0.5), "v_scale": tensor([1 / 448])}
    y = rj.norm_rotary_cache(
        *arguments, **HEADS, slot=slot, k_cache=k_cache, v_cache=v_cache, **scales
    )
    expected = reference(*arguments)
    assert_near(y, expected)
    k, v = keys_and_values(expected[slot.argsort()])
    assert_rounded(k_cache, k / 0.5)
    assert_rounded(v_cache, v * 448)


@pytest.mark.parametrize("slot", [-1, 4, 2**40, 2**62, -(2**63)])
def test_a_padding_token_leaves_the_caches_alone(slot):
    qkv, *angles = inputs()
    # Any stray write would land in this.
    memory = normal(4, 4, KV_HEADS, 16)
    before = memory.clone()
    rj.norm_rotary_cache(
        qkv.fill_(math.nan),
        *angles,
        **HEADS,
        slot=tensor([slot] * TOKENS),
        k_cache=memory[1],
        v_cache=memory[2],
    )
    assert torch.equal(memory, before)


def test_partial_rotary_leaves_the_rest():
    qkv, *angles = inputs(head=8, pairs=3)
    assert torch.equal(rj.norm_rotary_cache(qkv, *angles, **HEADS)[..., 6:], qkv[..., 6:])


@pytest.mark.parametrize(("interleaved", "turned"), [(True, [0, 1, 0, 0]), (False, [0, 0, 1, 0])])
def test_a_quarter_turn(interleaved, turned):
    qkv, cos = tensor([[1.0, 0, 0, 0] * 3]), torch.zeros(1, 2, device=DEVICE)
    y = rj.norm_rotary_cache(
        qkv, tensor([0]), cos, cos + 1, q_heads=1, kv_heads=1, interleaved=interleaved
    )
    assert y.tolist() == [turned + turned + [1, 0, 0, 0]]


def test_one_table_may_hold_cosines_and_sines():
    qkv, position, cos, sin = inputs()
    halves = torch.cat([cos, sin], -1).chunk(2, -1)
    y = rj.norm_rotary_cache(qkv, position, *halves, **HEADS)
    assert_near(y, reference(qkv, position, cos, sin))


def test_errors():
    qkv, *angles = inputs()
    slot, cache = tensor([0, 1, 2]), normal(2, 2, 4, KV_HEADS, 16)
    with pytest.raises(ValueError, match=r"qkv has shape \(3, 8, 16\); .* = 9 it must"):
        rj.norm_rotary_cache(qkv, *angles, q_heads=5, kv_heads=2)
    with pytest.raises(ValueError, match="cos has 8 columns, a head has 8"):
        rj.norm_rotary_cache(qkv[..., :8], *angles, **HEADS)
    with pytest.raises(ValueError, match=r"k_cache has shape .* must end in .* \(2, 16\)"):
        rj.norm_rotary_cache(qkv, *angles, **HEADS, slot=slot, k_cache=cache[0].transpose(1, 2))
    with pytest.raises(ValueError, match="k_cache has strides"):
        rj.norm_rotary_cache(qkv, *angles, **HEADS, slot=slot, k_cache=cache[:, 0])
    with pytest.raises(ValueError, match="k_cache.*slot"):
        rj.norm_rotary_cache(qkv, *angles, **HEADS, k_cache=cache[0])
    with pytest.raises(NotImplementedError, match="autograd cannot follow"):
        rj.norm_rotary_cache(qkv.requires_grad_() * 2, *angles, **HEADS, inplace=True)
