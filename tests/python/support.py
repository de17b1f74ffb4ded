"""Tensors on the device under test, and comparison with PyTorch in float64."""

import contextlib
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
FLOATS = [torch.float32, torch.float16, torch.bfloat16]
TOLERANCE = {torch.float32: 2e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7}
LARGEST = {torch.float8_e4m3fn: 448, torch.float8_e5m2: 57344, torch.int8: 127}


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, device=DEVICE).to(dtype).requires_grad_()


def full(shape, value, dtype=torch.float32):
    return torch.full(shape, value, dtype=dtype, device=DEVICE, requires_grad=True)


def tensor(values):
    return torch.tensor(values, device=DEVICE)


def targets(classes, *shape):
    """Every third is ignored."""
    target = torch.randint(classes, shape, device=DEVICE)
    target.view(-1)[1::3] = -100
    return target


def assert_near(got, expected, tolerance=None):
    """The tolerance is relative to each element plus the typical one, since terms cancel."""
    tolerance = tolerance or TOLERANCE[got.dtype]
    expected = torch.as_tensor(expected, device=got.device).detach().double()
    finite = expected[expected.isfinite()]
    typical = finite.square().mean().sqrt().item() if finite.numel() else 0
    torch.testing.assert_close(
        got.detach().double(), expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True
    )


def assert_rounded(values, exact):
    """Each is within half a step of the exact value, saturated, and a little more for float32."""
    if values.dtype == torch.int8:
        exact = exact.clamp(-128, 127)
        step = torch.ones_like(exact)
    else:
        info = torch.finfo(values.dtype)
        exact = exact.clamp(info.min, info.max)
        step = exact.abs().clamp(min=info.smallest_normal).log2().floor().exp2() * info.eps
    slack = 1e-6 * exact.abs().amax(-1, keepdim=True)
    assert ((values.double() - exact).abs() <= step / 2 + slack).all()


def hadamard(x, group):
    """By its recursive definition."""
    if group == 1:
        return x
    a, b = hadamard(x, group // 2).unflatten(-1, (-1, 2, group // 2)).unbind(-2)
    return torch.stack([a + b, a - b], -2).flatten(-3) / 2**0.5


def assert_matches(function, reference, *inputs, roundings=1):
    """Compares results, and gradients for random upstream ones, with `reference` in float64.

    `roundings` counts the values, saved or final, that are rounded to the coarsest input dtype.
    """
    tolerance = roundings * max(TOLERANCE[x.dtype] for x in inputs)
    exact_inputs = [x.detach().double().requires_grad_() for x in inputs]
    results, exact_results = function(*inputs), reference(*exact_inputs)
    if isinstance(results, torch.Tensor):
        results, exact_results = [results], [exact_results]
    upstream = [torch.randn_like(result) for result in results]
    gradients = torch.autograd.grad(results, inputs, upstream)
    exact = torch.autograd.grad(exact_results, exact_inputs, [u.double() for u in upstream])
    for got, expected in zip([*results, *gradients], [*exact_results, *exact], strict=True):
        assert_near(got, expected, tolerance)


def assert_formula_matches(function, reference, **inputs):
    """The same by keywords, for any kind of input and output. `reference` must change no input.

    Only the inputs that require a gradient are widened for it, and only their gradients compared.
    """
    wanted = [name for name, each in inputs.items() if getattr(each, "requires_grad", False)]
    widened = {name: inputs[name].detach().double().requires_grad_() for name in wanted}
    exact_results = as_tuple(reference(**inputs | widened))
    pairs = list(zip(as_tuple(function(**inputs)), exact_results, strict=True))
    for got, expected in pairs:
        if got.is_floating_point():
            assert_near(got, expected, TOLERANCE.get(got.dtype, 2**-4))
        else:
            assert got.shape == expected.shape
            assert got.tolist() == expected.tolist()
    if not wanted:
        return
    results, exact_results = zip(*[pair for pair in pairs if pair[1].requires_grad], strict=True)
    upstream = [torch.randn(each.shape, device=DEVICE).to(each.dtype) for each in results]
    gradients = torch.autograd.grad(results, [inputs[name] for name in wanted], upstream)
    exact = torch.autograd.grad(exact_results, [*widened.values()], [u.double() for u in upstream])
    for got, expected in zip(gradients, exact, strict=True):
        assert_near(got, expected)


def as_tuple(results):
    return (results,) if isinstance(results, torch.Tensor) else tuple(results)


@contextlib.contextmanager
def autocast():
    """CUDA's autocast to bfloat16, which `torch.autocast` will not turn on without a GPU."""
    previous = torch.get_autocast_dtype("cuda")
    torch.set_autocast_dtype("cuda", torch.bfloat16)
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", previous)
        torch.clear_autocast_cache()


class OperatorCall(NamedTuple):
    operator: object
    arguments: tuple
    outputs: list


class OperatorCalls(TorchDispatchMode):
    """Notes the calls of rowjit's operators. No call is plain while it is active."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        outputs = operator(*args, **(kwargs or {}))
        if operator.namespace == "rowjit":
            self.calls.append(OperatorCall(operator, args, outputs))
        return outputs


def profiled_names(call):
    """Of the operators that a call passes through, without changing its path."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    return {event.name for event in profile.events()}


def run_ranks(main, count, folder):
    """Runs `main(rank, folder)` in that many processes, and loads what each has saved there."""
    # Forking saves each rank from importing PyTorch, but CUDA does not survive it.
    method = "spawn" if HAS_GPU else "fork"
    torch.multiprocessing.start_processes(main, (folder,), count, start_method=method)
    return [torch.load(folder / f"{rank}.pt") for rank in range(count)]


def assert_matches_module(patched, original, *inputs, tolerance=1e-4):
    results = []
    for model in (patched, original):
        torch.manual_seed(3)
        y = model(*inputs)
        wanted = [each for each in (*inputs, *model.parameters()) if each.requires_grad]
        gradients = torch.autograd.grad(y, wanted, torch.randn_like(y), materialize_grads=True)
        results.append((y, *gradients))
    for got, expected in zip(*results, strict=True):
        assert_near(got, expected, tolerance)
