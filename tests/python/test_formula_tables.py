"""Tables, which a formula reads and writes by index."""

import contextlib

import pytest
import torch

import rowjit.torch as rj
from formula_examples import floats, int32
from support import DEVICE, OperatorCalls, assert_formula_matches, assert_near, randn, tensor

STORE = rj.formula(
    "in v[tokens, cols], slot[tokens]: i64\nout cache[slots at slot, cols] = v * v", "store"
)
STORE_PAIR = rj.formula("""
    in k[tokens, cols], v[tokens, cols], slot[tokens]: i64
    out keys[slots at slot, cols] = k * v
    out size = norm(k)
    out values[slots at slot, cols] = k + v
    out total = sqrt(sum_rows(size))
""")
LOOK_UP = rj.formula(
    "in x[tokens, cols], t[entries, cols], i[tokens]: i64\nout y = x * t[i]", "look_up"
)


def stored(v, slot, cache):
    return cache.to(v.dtype).index_put((slot,), v * v)


def blank(*shape, dtype=torch.float32):
    return randn(*shape, dtype=dtype).detach()


@pytest.fixture(params=[contextlib.nullcontext, OperatorCalls], ids=["plain", "watched"])
def _either_path(request):
    with request.param():
        yield


either_path = pytest.mark.usefixtures("_either_path")


@either_path
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_table_is_changed_in_place_and_returned(mode):
    v, slot = randn(2, 8), tensor([3, 0])
    with mode():
        cache = blank(5, 8)
        expected, address = stored(v, slot, cache), cache.data_ptr()
        assert STORE(v=v, slot=slot, cache=cache) is cache
    assert cache.data_ptr() == address
    assert cache.requires_grad == (mode is torch.enable_grad)
    assert_near(cache, expected)


@either_path
def test_two_tables_that_are_views_of_one_tensor():
    def function(k, v, slot, both):
        both = both.clone()
        result = STORE_PAIR(k=k, v=v, slot=slot, keys=both[:, 0], values=both[:, 1])
        return *result, both

    def reference(k, v, slot, both):
        both = both.double().index_put((slot,), torch.stack([k * v, k + v], 1))
        return both[:, 0], k.norm(dim=-1), both[:, 1], k.norm(dim=-1).sum().sqrt(), both

    inputs = floats(k=(2, 8), v=(2, 8)) | {"slot": tensor([3, 0]), "both": blank(5, 2, 8)}
    assert_formula_matches(function, reference, **inputs)


@either_path
def test_a_quantized_cache_with_its_scales():
    function = rj.formula("""
        in v[tokens, heads, cols], slot[tokens]: i32
        out scales[heads, slots at slot]: f32 = max(abs(v)) / 127
        out cache[heads, slots at slot, cols]: i8 = v / scales
    """)

    def reference(v, slot, scales, cache):
        scales, cache, scale = scales.double(), cache.clone(), v.abs().amax(-1) / 127
        scales[:, slot] = scale.T
        cache[:, slot] = (v / scale[..., None]).round().char().transpose(0, 1)
        return scales, cache

    tables = {"scales": blank(3, 5), "cache": int32(-9, 9, 3, 5, 8).char()}
    assert_formula_matches(function, reference, v=randn(2, 3, 8), slot=tensor([4, 1]), **tables)


def test_rows_at_one_index_each_get_its_gradient():
    v = tensor([[1.0, 2], [3, 4], [5, 6]]).requires_grad_()
    cache = STORE(v=v, slot=tensor([1, 1, 2]), cache=torch.zeros(2, 2, device=DEVICE))
    assert cache[1, 0].item() in (1, 9)
    cache.sum().backward()
    assert v.grad.tolist() == [[2, 4], [6, 8], [0, 0]]


def test_a_table_with_no_rows():
    assert STORE(v=randn(1, 4), slot=tensor([0]), cache=blank(0, 4)).shape == (0, 4)
    assert LOOK_UP(x=randn(1, 4), t=blank(0, 4), i=tensor([0])).isnan().all()


@either_path
def test_autograd_notices_a_write_to_what_it_saved():
    cache, w = blank(5, 8), randn(8)
    product = cache * w
    STORE(v=blank(2, 8), slot=tensor([3, 0]), cache=cache)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@either_path
@pytest.mark.parametrize(
    ("cache", "error", "message"),
    [
        (lambda: None, TypeError, "store: the table cache is missing; it is written in place"),
        (lambda: True, TypeError, "cache is of type bool; it must be a tensor"),
        (lambda: blank(5, 7), ValueError, "cache has 7 columns, v has 8"),
        (lambda: blank(5, 8).double(), TypeError, "cache is float64"),
        (lambda: blank(8, 5).T, ValueError, "cache has stride 5 along its last axis"),
        (lambda: blank(8).expand(5, 8), ValueError, "its rows overlap"),
        (lambda: randn(5, 8), NotImplementedError, r"cache requires a gradient.*cache.detach\(\)"),
        (lambda: randn(5, 8) * 2, NotImplementedError, "cache requires a gradient"),
    ],
)
def test_bad_table(cache, error, message):
    with pytest.raises(error, match=message):
        STORE(v=blank(2, 8), slot=tensor([3, 0]), cache=cache())


@either_path
def test_a_refused_call_writes_nothing():
    cache = randn(5, 8)
    before = cache.detach().clone()
    with pytest.raises(NotImplementedError):
        STORE(v=randn(2, 8), slot=tensor([3, 0]), cache=cache)
    assert torch.equal(cache, before)
    with torch.no_grad():
        STORE(v=randn(2, 8), slot=tensor([3, 0]), cache=cache)
    assert not torch.equal(cache, before)


@either_path
def test_a_table_that_is_read_must_need_no_gradient():
    inputs = {"x": blank(2, 8), "t": randn(5, 8), "i": tensor([3, 0])}
    with pytest.raises(NotImplementedError, match="look_up: t requires a gradient.*read by index"):
        LOOK_UP(**inputs)
    with torch.no_grad():
        assert_near(LOOK_UP(**inputs), inputs["x"] * inputs["t"][inputs["i"]])


def test_what_an_index_outside_a_table_reads():
    function = rj.formula("""
        in x[entries, cols], a[entries]: i32, b[entries]: u8, c[entries]: bool, i[tokens]: i64
        out y = x[i]
        out signed = a[i]
        out byte = b[i]
        out flag = c[i]
    """)
    zeros = torch.zeros(2, device=DEVICE)
    y, *others = function(
        x=blank(2, 4), a=zeros.int(), b=zeros.byte(), c=zeros.bool(), i=tensor([-1, 1, 2])
    )
    assert y.isnan().all(-1).tolist() == [True, False, True]
    assert [each.tolist() for each in others] == [[-1, 0, -1], [255, 0, 255], [True, False, True]]


def test_an_index_that_is_worked_out():
    function = rj.formula("""
        in v[tokens, cols], position[tokens]: i64, pages[count]: i32, codes[entries, cols]
        slot = pages[position // 4] * 4 + position % 4
        out cache[slots at slot, cols] = v * codes[position % 3]
    """)

    def reference(v, position, pages, codes, cache):
        slot = pages[position // 4] * 4 + position % 4
        return cache.double().index_put((slot,), v * codes[position % 3])

    inputs = {"position": tensor([0, 5, 7]), "pages": tensor([2, 0]), "codes": blank(3, 8)}
    assert_formula_matches(function, reference, v=randn(3, 8), cache=blank(12, 8), **inputs)


def test_scores_of_several_entries():
    function = rj.formula("""
        in q[tokens, cols], keys[slots, cols], slot[tokens, 4]: i32
        out p = softmax(sum(q * keys[slot]))
        out y = sum_entries(p * keys[slot])
    """)

    def reference(q, keys, slot):
        chosen = keys.double()[slot]
        p = torch.einsum("tc,tec->te", q, chosen).softmax(-1)
        return p, torch.einsum("te,tec->tc", p, chosen)

    inputs = {"q": randn(3, 8), "keys": blank(6, 8), "slot": int32(0, 6, 3, 4)}
    assert_formula_matches(function, reference, **inputs)


@pytest.mark.parametrize("members", [3, 0])
def test_vmap_over_tables(members):
    mapped = torch.vmap(lambda v, slot, cache: STORE(v=v, slot=slot, cache=cache), (0, None, 1))
    inputs = {"v": randn(members, 2, 8), "slot": tensor([3, 0]), "cache": blank(5, members, 8)}
    expected = inputs["cache"].index_put((inputs["slot"],), inputs["v"].transpose(0, 1) ** 2)
    assert_formula_matches(
        lambda v, slot, cache: mapped(v, slot, cache),
        lambda v, slot, cache: stored(v.transpose(0, 1), slot, cache).transpose(0, 1),
        **inputs,
    )
    assert_near(inputs["cache"], expected)


def test_vmap_refuses_one_table_for_all():
    cache, slot = blank(5, 8), tensor([3, 0])
    with pytest.raises(ValueError, match="would write to the same cache"):
        torch.vmap(lambda v: STORE(v=v, slot=slot, cache=cache))(blank(3, 2, 8))


@pytest.mark.gpu
def test_graph_replay_writes_at_the_new_slots():
    v, slot, cache = blank(2, 8), tensor([3, 0]), blank(5, 8)
    STORE(v=v, slot=slot, cache=cache)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        STORE(v=v, slot=slot, cache=cache)
    v.copy_(blank(2, 8))
    slot.copy_(tensor([1, 4]))
    expected = stored(v, slot, cache)
    graph.replay()
    assert_near(cache, expected)
