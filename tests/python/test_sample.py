"""sample and filtered_probabilities."""

import math

import pytest
import torch

import rowjit.torch as rj
from draws import assert_drawn_from, clear_top_p, distribution
from support import DEVICE, HAS_GPU, assert_near, tensor

BF16, INF, NAN = torch.bfloat16, math.inf, math.nan
# One span of 256 columns and several, and on a GPU what one block cannot hold.
WIDTHS = [7, 777] + ([4099, 50257, 128256] if HAS_GPU else [])
WIDE = 128256 if HAS_GPU else 600

orders = pytest.mark.parametrize("joint", [False, True])


def normal(*shape):
    """The same numbers with a GPU and without."""
    return torch.randn(shape).to(DEVICE)


def arange(count):
    return torch.arange(count, device=DEVICE)


def draws(row, count, **options):
    return rj.sample(row.expand(count, -1), seed=11, offset=arange(count), **options)


def drawn(row, count=100, **options):
    return set(draws(torch.as_tensor(row, device=DEVICE), count, **options).tolist())


def support_of(p):
    return set(p.nonzero().flatten().tolist())


def packed(bits):
    """Token j is bit j % 32 of word j // 32."""
    padded = torch.nn.functional.pad(bits.long(), (0, -bits.shape[-1] % 32))
    return (padded.unflatten(-1, (-1, 32)) << arange(32)).sum(-1).int()


def assert_same_distribution(got, expected):
    assert torch.equal(got > 0, expected > 0)
    assert_near(got, expected, 1e-4)


@orders
@pytest.mark.parametrize("kind", ["f32", "bf16", "ties"])
@pytest.mark.parametrize("cols", WIDTHS)
def test_support_is_that_of_a_stable_sort(cols, kind, joint):
    logits = 3 * normal(8, cols)
    logits = {"f32": logits, "bf16": logits.to(BF16), "ties": logits.round()}[kind]
    filters = {
        "temperature": tensor([1.0, 0.7, 1.0, 0.9, 1.0, 0.8, 1.0, 1.0]),
        "top_k": tensor([0, 5, 1, 50, 300, 0, 40, cols - 1]),
        "min_p": tensor([0.0, 0.0, 0.0, 0.0, 0.0, 0.07, 0.003, 0.0]),
        "joint": joint,
    }
    top_p = clear_top_p(logits, [0.9, 0.8, 0.5, 0.6, 0.9, 0.7, 0.9, 0.3], **filters)
    top_p[4] = 1
    expected = distribution(logits, top_p, **filters)
    assert_same_distribution(rj.filtered_probabilities(logits, top_p=top_p, **filters), expected)
    tokens = rj.sample(logits, top_p=top_p, **filters)
    assert (expected.gather(1, tokens[:, None]) > 0).all()


@orders
@pytest.mark.parametrize(
    "filters", [{"top_k": 5}, {"top_p": 0.4}, {"top_k": 6, "top_p": 0.6}, {"min_p": 0.9}], ids=str
)
def test_draws_reach_all_of_the_support_and_no_more(filters, joint):
    # Each edge but that of min-p falls among equal logits, which lie in different spans.
    row = torch.full((WIDE,), -20.0, device=DEVICE)
    row[torch.randperm(WIDE)[:9]] = tensor([1.25, 1.25, *[1.0] * 7])
    expected = support_of(distribution(row, joint=joint, **filters))
    assert drawn(row, 4000 if HAS_GPU else 60, joint=joint, **filters) == expected


def test_equal_logits_are_cut_at_the_lowest_columns():
    logits = torch.zeros(1, WIDE, device=DEVICE)
    for filters, kept in (({"top_k": 300}, 300), ({"top_p": 400.5 / WIDE}, 401)):
        assert support_of(rj.filtered_probabilities(logits, **filters)[0]) == set(range(kept))
        assert max(drawn(logits[0], 4000 if HAS_GPU else 10, **filters)) < kept


DISTRIBUTIONS = [
    (8, {}),
    (8, {"temperature": 0.7, "top_k": 6, "top_p": 0.9}),
    (520, {"temperature": 1.3}),
    (520, {"top_k": 40, "top_p": 0.9, "min_p": 0.01}),
]
if HAS_GPU:
    DISTRIBUTIONS += [
        (cols, filters)
        for cols in (5001, 128256)
        for filters in (
            {},
            {"top_p": 0.9},
            {"top_p": 0.2},
            {"top_k": 50, "top_p": 0.9},
            {"top_k": 1000, "top_p": 0.6, "joint": True},
            {"min_p": 0.02},
        )
    ]


@pytest.mark.parametrize(("cols", "filters"), DISTRIBUTIONS, ids=str)
def test_distribution(cols, filters):
    # In a wide row, the column at top-p's edge must still outweigh the rounding of the sum.
    row = normal(cols) * (1 if cols < 100 else 2 if cols < 10_000 else 3)
    filters = dict(filters)
    if near := filters.pop("top_p", None):
        filters["top_p"] = clear_top_p(row, near, **filters).item()
    count = 1_000_000 if HAS_GPU else 10_000 if cols < 100 else 1000
    assert_drawn_from(draws(row, count, **filters), distribution(row, **filters))


def test_neighbouring_seeds_are_independent():
    row, count = normal(4), 1_000_000 if HAS_GPU else 4000
    first, second = rj.sample(row.expand(2 * count, -1), seed=arange(2 * count)).view(-1, 2).T
    p = distribution(row)
    assert_drawn_from(4 * first + second, p.outer(p).flatten())


@pytest.mark.parametrize("filters", [{}, {"top_p": 0.9}, {"top_k": 50, "top_p": 0.9}], ids=str)
def test_a_token_does_not_depend_on_the_batch(filters):
    logits, seed = 2 * normal(256, WIDE if HAS_GPU else 70), arange(256) + 5
    together = rj.sample(logits, seed=seed, offset=3, **filters)
    for rows in (slice(200, 201), slice(8, 16), slice(100, 132)):
        assert torch.equal(
            rj.sample(logits[rows], seed=seed[rows], offset=3, **filters), together[rows]
        )


def test_each_row_reads_its_own_seed():
    logits = torch.zeros(2, WIDE, device=DEVICE)
    first, second = rj.sample(logits, seed=tensor([7, 8])).tolist()
    assert first != second
    assert rj.sample(logits, seed=tensor([8, 7])).tolist() == [second, first]


def test_numbers_and_tensors_draw_alike():
    logits = normal(2, 3, 300)
    numbers = {"temperature": 0.75, "top_k": 90, "top_p": 0.875, "min_p": 2**-6}
    numbers |= {"seed": 2**40 + 1, "offset": 2**35}
    expected = rj.sample(logits, **numbers)
    assert (expected.shape, expected.dtype) == ((2, 3), torch.int64)
    for shape in ((), (2, 3)):
        tensors = {name: tensor(value).expand(shape) for name, value in numbers.items()}
        assert torch.equal(rj.sample(logits, **tensors), expected)
    assert rj.sample(logits[1, 2], **numbers) == expected[1, 2]


def test_every_bit_of_the_seed_and_offset_counts():
    logits = torch.zeros(64, 32, device=DEVICE)
    bits = torch.ones((), dtype=torch.int64, device=DEVICE) << arange(64)
    for name, other in (("seed", "offset"), ("offset", "seed")):
        differs = [
            rj.sample(logits, **{name: bits, other: i})
            != rj.sample(logits[0], **{name: 0, other: i})
            for i in range(4)
        ]
        assert torch.stack(differs).any(0).all()
    unsigned = rj.sample(logits, seed=2**64 - 5, offset=arange(64))
    assert torch.equal(unsigned, rj.sample(logits, seed=-5, offset=arange(64)))


def test_without_a_seed_pytorchs_generator_gives_each_row_one():
    logits = torch.zeros(20, 100, device=DEVICE)
    torch.manual_seed(1)
    first, second = rj.sample(logits), rj.sample(logits)
    assert len(first.unique()) > 10
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    assert torch.equal(rj.sample(logits), first)


def test_a_tie_at_the_edge_goes_to_the_lower_column():
    for options in ({"top_k": 1}, {"temperature": 0}, {"top_p": 0.1}):
        assert drawn([0.0, 2.0, 2.0], **options) == {1}


def test_min_p_comes_after_the_temperature():
    assert drawn([0.0, -2.0], temperature=2, min_p=0.3) == {0, 1}


@pytest.mark.parametrize("temperature", [0, 1e-30, 1, 1e30])
def test_a_banned_token_is_never_drawn(temperature):
    row, allowed = tensor([9.0, 0.0, NAN, INF, 0.0, 9.0]), tensor([0, 1, 0, 0, 1, 0])
    count = 1_000_000 if HAS_GPU else 200
    expected = {1, 4} if temperature > 0 else {1}
    mask = packed(allowed).expand(count, -1)
    assert drawn(row, count, temperature=temperature, mask=mask) == expected
    bias = allowed.float().log()
    assert drawn(row.nan_to_num(9, 9), count, temperature=temperature, bias=bias) == expected


@pytest.mark.parametrize(
    "filters", [{}, {"temperature": 0}, {"top_p": 0.9}, {"top_k": 50, "top_p": 0.9}], ids=str
)
def test_a_bad_row_harms_no_other(filters):
    good = normal(7, WIDE)
    logits, allowed = good.clone(), torch.ones_like(good)
    logits[1], logits[2, -1], logits[3], allowed[4] = NAN, NAN, -INF, 0
    logits[5, [300, 550]] = INF
    expected = rj.sample(good, seed=arange(7), **filters).tolist()
    expected[1:6] = [-1, -1, -1, -1, 300]
    assert rj.sample(logits, seed=arange(7), mask=packed(allowed), **filters).tolist() == expected
    p = rj.filtered_probabilities(logits, mask=packed(allowed), **filters)
    assert p[1:5].isnan().all()
    assert support_of(p[5]) == {300}
    assert_near(p[[0, 6]], rj.filtered_probabilities(good, **filters)[[0, 6]])


@pytest.mark.parametrize(
    ("name", "wrong", "meaning"),
    [
        ("temperature", [0.0, -1.0, NAN, -INF], {"top_k": 1}),
        ("top_k", [0, -1, WIDE, 2**40], {}),
        ("top_p", [1.0, 1.5, NAN, INF], {}),
        ("top_p", [0.0, -0.0, -1.0, -INF], {"top_k": 1}),
        ("min_p", [0.0, -1.0, NAN, -INF], {}),
        ("min_p", [1.0, 1.5, 1e30, INF], {"top_k": 1}),
    ],
)
def test_wrong_parameters_of_a_row(name, wrong, meaning):
    logits, seed = normal(4, WIDE), arange(4)
    expected = rj.sample(logits, seed=seed, **meaning)
    assert torch.equal(rj.sample(logits, seed=seed, **{name: tensor(wrong)}), expected)
    got = rj.filtered_probabilities(logits, **{name: tensor(wrong)})
    assert_same_distribution(got, distribution(logits, **meaning))


def test_a_penalty_that_is_not_finite_touches_only_the_output_tokens():
    counts, wrong = tensor([[0, 0, 0], [0, 0, 1]]).int(), tensor([NAN, INF, INF, NAN])
    options = {"temperature": 0, "request": tensor([0, -1, 1, 1]), "counts": counts}
    for name in ("frequency_penalty", "presence_penalty"):
        tokens = rj.sample(tensor([[1.0, 2, 3]] * 4), **options, **{name: wrong})
        assert tokens.tolist() == [2, 2, 1, -1]


def test_a_bias_bans_any_logit():
    logits = tensor([[INF, 1, 2], [NAN, 1, 2]])
    assert rj.sample(logits, temperature=0, bias=tensor([-INF, 0, 0])).tolist() == [2, 2]


def test_an_offset_has_64_bits_too():
    logits = normal(8, WIDE)
    tokens = rj.sample(logits, seed=1, offset=2**64 - 1)
    assert torch.equal(tokens, rj.sample(logits, seed=1, offset=-1))


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_bias_penalties_and_mask(dtype):
    cols = WIDE + 1
    logits, bias = (2 * normal(4, cols)).to(dtype), normal(cols)
    counts = torch.randint(-6, 4, (3, cols), device=DEVICE).clamp(min=0).int()
    in_prompt, allowed = normal(3, cols) > 0.5, normal(4, cols) > -0.5
    request, repetition = tensor([2, 0, -1, 3]), tensor([1.3, 0.8, 2.0, 2.0])
    options = {"bias": bias, "mask": packed(allowed), "request": request, "counts": counts}
    options |= {"prompt_mask": packed(in_prompt), "repetition_penalty": repetition}
    options |= {"frequency_penalty": 0.25, "presence_penalty": tensor(0.5)}

    z = logits.double() + bias
    for row in range(2):
        own, factor = counts[request[row]], repetition[row]
        repeated = torch.where(z[row] > 0, z[row] / factor, z[row] * factor)
        z[row] = torch.where((own > 0) | in_prompt[request[row]], repeated, z[row])
        z[row] -= 0.25 * own + 0.5 * (own > 0)
    z[~allowed] = -INF

    filters = {"temperature": 1.5, "top_k": 100}
    expected = distribution(z, **filters)
    assert_same_distribution(rj.filtered_probabilities(logits, **filters, **options), expected)
    assert torch.equal(rj.sample(logits, temperature=0, **options), z.argmax(-1))
    assert (expected.gather(1, rj.sample(logits, **filters, **options)[:, None]) > 0).all()


@pytest.mark.parametrize("count", [0, 5])
def test_logprobs_are_of_the_raw_logits(count):
    logits = (8 * normal(3, WIDE)).round() / 4
    options = {"temperature": 2, "top_k": 200, "bias": normal(WIDE), "seed": arange(3)}
    result = rj.sample(logits, logprobs=count, **options)
    assert torch.equal(result.token, rj.sample(logits, **options))
    exact = logits.double().log_softmax(-1)
    own = exact.gather(1, result.token[:, None])
    assert_near(result.logprob, own[:, 0])
    assert torch.equal(result.rank, (exact >= own).sum(-1))
    values, order = exact.sort(descending=True, stable=True)
    assert torch.equal(result.top_tokens, order[:, :count])
    assert_near(result.top_logprobs, values[:, :count])


def test_no_rows_and_one_column():
    assert rj.sample(normal(0, 9)).shape == (0,)
    assert rj.sample(normal(3, 1), top_k=5, top_p=0.5).tolist() == [0, 0, 0]


def test_a_padded_vocabulary_is_a_slice():
    padded = torch.full((3, WIDE + 8), NAN, device=DEVICE)
    logits = padded[:, 1 : WIDE - 2].normal_()
    options = {"top_p": 0.9, "seed": arange(3)}
    assert torch.equal(rj.sample(logits, **options), rj.sample(logits.contiguous(), **options))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"temperature": -1}, ValueError, "sample: temperature must be"),
        ({"top_p": 1.5}, ValueError, "sample: top_p must be"),
        ({"min_p": NAN}, ValueError, "sample: min_p must be"),
        ({"top_k": 2.5}, TypeError, "sample: top_k is of type float"),
        ({"seed": 2**64}, ValueError, "sample: seed is 18446744073709551616; it must fit"),
        ({"logprobs": 41}, ValueError, "sample: logprobs is 41; it must be from 0 to 40"),
        ({"topk": 3}, TypeError, "unexpected keyword argument 'topk'"),
        ({"presence_penalty": 0.5}, ValueError, "sample: presence_penalty needs counts"),
        ({"bias": torch.zeros(3, 40, device=DEVICE)}, ValueError, r"bias has shape \(3, 40\)"),
        ({"top_p": torch.ones(3, device=DEVICE)}, ValueError, "top_p"),
        ({"mask": torch.ones(2, 1, device=DEVICE).int()}, ValueError, "sample: mask"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        rj.sample(normal(2, 40), **options)
