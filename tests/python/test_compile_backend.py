"""The back end of torch.compile takes the right regions, and changes no result."""

import dataclasses
import importlib.metadata
import logging
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.backends.debugging import aot_eager
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from rowjit.torch._compile import gain
from rowjit.torch._compile.backend import backend, replace_regions
from support import DEVICE, HAS_GPU, assert_near, profiled_names, randn, targets

COLS = 48
MEASURED_RULE = gain.RULE
# Finding out which vectors the CPU has would take Inductor half a minute.
QUICK = {"cpp.vec_isa_ok": False}


@pytest.fixture(autouse=True)
def short_rows_count_as_long(monkeypatch, caplog):
    rule = dataclasses.replace(
        gain.RULE,
        devices=(DEVICE,),
        fewest_columns=32,
        fewest_columns_of_loss=32,
        fewest_elements=0,
        fewest_elements_in_cuda_graph=0,
    )
    monkeypatch.setattr(gain, "RULE", rule)
    caplog.set_level(logging.INFO, "rowjit.compile")


class Rewriting:
    """The back end with a cheaper compiler than Inductor. It keeps what is left of each graph."""

    def __init__(self):
        self.graphs = []

    def __call__(self, module, inputs):
        replace_regions(module, in_cuda_graph=False)
        module.graph.lint()
        calls = [each.target for each in module.graph.nodes if each.op.startswith("call")]
        self.graphs.append([getattr(each, "__name__", each) for each in calls])
        return aot_eager(module, inputs)

    @property
    def kernels(self):
        return sum(each.count("rowjit_region") for each in self.graphs)


def assert_alike(compiled, function, *inputs, tolerance=1e-4):
    found = []
    for each in (compiled, function):
        torch.manual_seed(1)
        # The function may change its arguments, and must not be given leaves for that.
        copies = [e.clone() if isinstance(e, torch.Tensor) else e for e in inputs]
        results = tree_leaves(each(*copies))
        recorded = [e for e in results if e.requires_grad]
        wanted = [e for e in inputs if getattr(e, "requires_grad", False)]
        upstream = [torch.randn(e.shape, device=DEVICE).to(e.dtype) for e in recorded]
        gradients = torch.autograd.grad(recorded, wanted, upstream, allow_unused=True)
        found.append((results, gradients))
    (results, gradients), (expected, expected_gradients) = found
    assert [e is None for e in gradients] == [e is None for e in expected_gradients]
    for a, b in zip(results, expected, strict=True):
        assert (a.dtype, a.stride(), a.requires_grad) == (b.dtype, b.stride(), b.requires_grad)
    for a, b in zip([*results, *gradients], [*expected, *expected_gradients], strict=True):
        if b is not None:
            assert_near(a, b, tolerance)


def focal(x, y, t):
    logprob = x.log_softmax(-1).gather(-1, t.clamp(min=0).unsqueeze(-1)).squeeze(-1)
    return (-((1 - logprob.exp()) ** 2) * logprob * (t != -100)).mean()


def distillation(x, y, t):
    with torch.no_grad():
        teacher = F.softmax(y / 2, -1)
    soft = F.kl_div(F.log_softmax(x / 2, -1), teacher, reduction="batchmean")
    return 4 * soft + F.cross_entropy(x.flatten(0, 1), t.flatten())


def logprob_and_entropy(x, y, t):
    total = x.logsumexp(-1)
    picked = x.gather(-1, t.clamp(min=0)[..., None])[..., 0]
    return picked - total, total - (x.softmax(-1) * x).sum(-1)


def shifted_loss(x, y, t):
    logits = (x @ y[0].T @ y[0])[:, :-1]
    return F.cross_entropy(logits.float().reshape(-1, logits.size(-1)), t[:, 1:].reshape(-1))


def viewed_loss(x, y, t):
    batch, tokens, classes = x.shape
    losses = F.cross_entropy(x.view(batch * tokens, classes), t.view(-1), reduction="none")
    return losses.view(batch, tokens) / tokens


def add_and_norm(x, y, t):
    total = x + y
    return total * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-6), total


def through_an_outside_node(x, y, t):
    scale = x.logsumexp(-1, keepdim=True).cumsum(0)
    return (x / scale).softmax(-1)


def with_autocast(x, y, t):
    with torch.autocast(DEVICE, torch.bfloat16):
        return F.mse_loss(x.bfloat16().softmax(-1), y.bfloat16(), reduction="none")


def changed_afterwards(x, y, t):
    p = (x - x.mean(-1, keepdim=True)) + y
    p[0] = 1
    return p


def largest_share(x, y, t):
    share, column = x.softmax(-1).max(-1)
    return share, column, x.detach().logsumexp(-1)


# The number of kernels, and what has to be gone from the graph.
TAKEN = {
    focal: (1, {"log_softmax", "gather", "exp", "pow"}),
    distillation: (1, {"softmax", "log_softmax", "kl_div", "cross_entropy", "truediv"}),
    logprob_and_entropy: (1, {"logsumexp", "gather", "softmax", "sum"}),
    shifted_loss: (1, {"cross_entropy"}),
    viewed_loss: (1, {"cross_entropy"}),
    add_and_norm: (1, {"add", "mean", "rsqrt", "mul"}),
    through_an_outside_node: (2, {"logsumexp", "softmax", "truediv"}),
    with_autocast: (1, {"softmax", "mse_loss", "bfloat16"}),
    changed_afterwards: (1, {"mean", "sub", "add"}),
    largest_share: (1, {"softmax", "max", "logsumexp"}),
}


def inputs(batch=2, tokens=3, cols=COLS):
    return randn(batch, tokens, cols), randn(batch, tokens, cols), targets(cols, batch, tokens)


@pytest.mark.parametrize("function", TAKEN)
def test_it_takes_a_region_with_the_work_around_it(function, caplog):
    (kernels, gone), rewriting = TAKEN[function], Rewriting()
    compiled = torch.compile(function, backend=rewriting, fullgraph=True)
    tolerance = 0.03 if function is with_autocast else 1e-4
    assert_alike(compiled, function, *inputs(), tolerance=tolerance)
    assert rewriting.kernels == kernels, caplog.text
    assert gone.isdisjoint(rewriting.graphs[0]), caplog.text
    assert f"at {__file__}:" in caplog.text
    assert f"read its rows of {COLS} columns twice" in caplog.text


@pytest.mark.parametrize("function", [distillation, viewed_loss])
def test_dynamic_sizes_stay_dynamic(function, caplog):
    rewriting = Rewriting()
    compiled = torch.compile(function, backend=rewriting, dynamic=True)
    for sizes in ((2, 3, COLS), (5, 4, COLS + 8)):
        assert_alike(compiled, function, *inputs(*sizes))
    assert (len(rewriting.graphs), rewriting.kernels) == (1, 1), caplog.text


def input_changed_afterwards(x, y, t):
    p = x.softmax(-1)
    x[0].mul_(2)
    return p, x


def changed_in_the_middle(x, y, t):
    z = x * 2
    z.view(-1)[::5] = 0
    return z.softmax(-1)


def halve(tensor):
    torch._foreach_div_([tensor], 2)


@torch.compiler.allow_in_graph
def halve_unseen(tensor):
    halve(tensor)
    return tensor.sum()


def changed_between(change):
    def function(x, y, t):
        z = x.detach() @ y.detach().mT @ y.detach()
        before = z.logsumexp(-1)
        change(z)
        return y * (before - z.logsumexp(-1))[..., None]

    return function


def detached_afterwards(x, y, t):
    p = x.softmax(-1)
    product = p @ y.detach().mT
    return product, p.detach_()


LEFT = {
    "_foreach_div_ at": changed_between(halve),
    "halve_unseen at": changed_between(halve_unseen),
    "detaches a result of it in place": detached_afterwards,
    "its rows have 16 columns": lambda x, y, t: x[..., :16].softmax(-1),
    "it is given an empty tensor": lambda x, y, t: x[..., :0].softmax(-1),
    "Inductor reads its rows only once": lambda x, y, t: (x * y).sum(-1),
    "may fuse as attention": lambda x, y, t: (x.mT @ y / 2).softmax(-1) @ y.mT,
    "Inductor fuses it with cumsum": lambda x, y, t: x.softmax(-1).cumsum(-1),
    "Inductor fuses it with mul": lambda x, y, t: (x * 2)[:, 1:].logsumexp(-1),
    "Inductor fuses it with neg_": lambda x, y, t: (x - x.mean(-1, keepdim=True)).neg_(),
    "Inductor fuses it with setitem": changed_in_the_middle,
    "may change an input of it in place": input_changed_afterwards,
    "is given torch.float64": lambda x, y, t: x.double().softmax(-1),
    "cannot be fused with label_smoothing": lambda x, y, t: F.cross_entropy(
        x[0], t[0], label_smoothing=0.1
    ),
    "its body is not searched": lambda x, y, t: checkpoint(F.softmax, x, -1, use_reentrant=False),
    "a transform's wrapper": lambda x, y, t: torch.vmap(lambda row: row.softmax(-1))(x),
    "it is within a transform": lambda x, y, t: torch.func.grad(
        lambda z: (z * y.logsumexp(-1, keepdim=True)).sum()
    )(x),
}


@pytest.mark.parametrize("reason", LEFT)
def test_it_says_why_it_leaves_a_region(reason, caplog):
    rewriting = Rewriting()
    assert_alike(torch.compile(LEFT[reason], backend=rewriting), LEFT[reason], *inputs())
    assert rewriting.kernels == 0
    assert reason in caplog.text


@torch._dynamo.config.patch(trace_autograd_ops=True)
def test_a_gradient_penalty_is_left_to_inductor(caplog):
    def penalty(x):
        (gradient,) = torch.autograd.grad(x.logsumexp(-1).sum(), x, create_graph=True)
        return gradient.square().sum()

    x = randn(3, COLS)
    assert_near(torch.compile(penalty, backend=Rewriting(), fullgraph=True)(x), penalty(x))
    assert "it calls autograd itself" in caplog.text


def test_a_fault_of_the_tracer_leaves_the_graph_whole(monkeypatch, caplog):
    monkeypatch.setattr("rowjit.torch._compile.kernel.Plan", None)
    assert_alike(torch.compile(focal, backend=Rewriting()), focal, *inputs())
    assert "tracing it raised TypeError" in caplog.text


@pytest.mark.parametrize(
    ("step", "function"),
    [
        ("gather", lambda p, column: p.gather(-1, column)),
        ("topk", lambda p, column: p.topk(8192).values),
        ("sum", lambda p, column: p.view(2, -1, 3).sum(-1)),
        ("repeat_interleave", lambda p, column: p.repeat_interleave(3, -1)),
        ("mul", lambda p, column: p.view(2, -1, 3) * p[:, :20000, None]),
    ],
)
def test_a_step_that_shared_memory_would_not_hold_stays_outside(step, function, caplog):
    rewriting = Rewriting()
    compiled = torch.compile(lambda x, c: function(x.softmax(-1), c), backend=rewriting)
    compiled(randn(2, 60000).detach(), torch.zeros(2, 60000, dtype=torch.int64, device=DEVICE))
    assert step in rewriting.graphs[0]
    assert "tracing it raised" not in caplog.text


def test_a_result_keeps_its_strides():
    def function(x):
        return x - x.logsumexp(-1, keepdim=True)

    x = randn(3, 2, COLS).transpose(0, 1)
    assert_alike(torch.compile(function, backend=Rewriting()), function, x)


def test_results_share_memory_as_they_did():
    def function(x):
        rows = x.view(-1, COLS)
        p = rows.softmax(-1)
        return rows, p, p.view(x.shape)

    rewriting, x = Rewriting(), randn(2, 3, COLS).detach()
    rows, p, shaped = torch.compile(function, backend=rewriting)(x)
    assert rewriting.kernels == 1
    assert (rows.data_ptr(), p.data_ptr()) == (x.data_ptr(), shaped.data_ptr())
    assert_near(shaped, x.softmax(-1))


def test_a_formula_for_one_size_is_not_used_for_a_dynamic_one():
    def function(x):
        return x.softmax(-1) * (x.shape[0] - 1)

    rewriting = Rewriting()
    compiled = torch.compile(function, backend=rewriting, dynamic=True)
    for rows in (3, 5):
        assert_alike(compiled, function, randn(rows, COLS))
    assert len(rewriting.graphs) == 1


@pytest.mark.parametrize(
    ("device", "name", "shape", "message"),
    [
        ("cpu", "softmax", (1024, 131072), "not on a GPU"),
        ("cuda", "softmax", (65536, 4096), "its rows have 4096 columns"),
        ("cuda", "softmax", (8, 131072), "it has 1048576 elements"),
        ("cuda", "softmax", (1024, 131072), "took softmax"),
        ("cuda", "log_softmax", (4096, 32000), "took log_softmax"),
        ("cuda", "log_softmax", (131072, 1000), "takes 4096 to"),
    ],
)
def test_the_measured_rule(device, name, shape, message, monkeypatch, caplog):
    monkeypatch.setattr(gain, "RULE", MEASURED_RULE)
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(shape, device=device)
        examples = x, getattr(x, name)(-1)
    module = torch.fx.symbolic_trace(lambda x: getattr(x, name)(-1))
    for node, example in zip(module.graph.nodes, examples, strict=False):
        node.meta["example_value"] = example
    replace_regions(module, in_cuda_graph=False)
    assert message in caplog.text


def test_inductor_gets_the_rest_with_the_users_options():
    def function(x, head):
        return F.log_softmax(x @ head, -1)

    graphs = []
    options = {"post_grad_custom_post_pass": lambda graph: graphs.append(str(graph))} | QUICK
    compiled = torch.compile(function, backend=backend, options=options)
    x, head = randn(5, 8), randn(8, COLS)
    assert_alike(compiled, function, x, head)
    assert len(graphs) == 2
    assert all("rowjit.formula_" in each and "aten.mm" in each for each in graphs)


def test_inductor_with_a_dynamic_batch(caplog):
    cols = 40000 if HAS_GPU else COLS
    compiled = torch.compile(distillation, backend=backend, dynamic=True, options=QUICK)
    assert_alike(compiled, distillation, *inputs(2, 3, cols))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_alike(compiled, distillation, *inputs(5, 4, cols))
    assert "took softmax" in caplog.text


@pytest.mark.gpu
def test_cuda_graphs(caplog):
    compiled = torch.compile(focal, backend=backend, mode="reduce-overhead")

    def step():
        torch.compiler.cudagraph_mark_step_begin()
        assert_alike(compiled, focal, *inputs(2, 3, 40000))

    for seed in range(3):
        torch.manual_seed(seed)
        step()
    assert "took log_softmax" in caplog.text
    # A replay runs none of the operators.
    assert not any(each.startswith("rowjit::") for each in profiled_names(step))


def test_it_is_found_by_its_name_with_no_import(tmp_path):
    if "rowjit" not in importlib.metadata.entry_points(group="torch_dynamo_backends").names:
        pytest.skip("needs the package to be installed, with its entry point")
    code = "import torch; print(type(torch._dynamo.lookup_backend('rowjit')).__module__)"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout.strip() == type(backend).__module__, result.stderr
