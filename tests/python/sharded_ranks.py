"""The program that each rank of test_sharded.py runs. Each case gives what it got and expects."""

import copy
import datetime
import os
import traceback
from functools import partial

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleOutput,
    SequenceParallel,
    parallelize_module,
)

import rowjit.torch as rj
from calls import CALLS, Inputs, inputs, with_gradients
from models import batch, tiny_model
from support import DEVICE, HAS_GPU, randn, tensor

RANKS = 2


def whole(tensors):
    return [
        (each.full_tensor() if isinstance(each, DTensor) else each).detach() for each in tensors
    ]


def on_shards(name, axis, mesh):
    """Three rows make the shards uneven."""
    call, reference = CALLS[name]
    given = inputs(4, 3)

    def split(each):
        is_split = each.shape[:2] == (4, 3) and axis < each.dim()
        placement = Shard(axis) if is_split else Replicate()
        return distribute_tensor(each.detach(), mesh, [placement]).requires_grad_(
            each.requires_grad
        )

    shards = Inputs(*map(split, given))
    y = call(shards)
    assert isinstance(y, DTensor)
    if name == "rms_norm" and axis < 2:
        assert y.placements == (Shard(axis),)
    return whole(with_gradients(y.full_tensor(), shards)), with_gradients(reference(given), given)


def with_a_weight_for_each_sample(axis, mesh):
    def function(norm, x, weight):
        y = norm(x, weight)
        return whole([y, *torch.autograd.grad(y.sin().sum(), [x, weight])])

    x, weight = randn(3, 3, 8), randn(3, 1, 8)
    shards = distribute_tensor(x, mesh, [Shard(axis)]), distribute_tensor(weight, mesh, [Shard(0)])
    got = function(lambda x, w: rj.rms_norm(x, (8,), w).full_tensor(), *shards)
    return got, function(lambda x, w: torch.rms_norm(x, (8,)) * w, x, weight)


def written_table(placement, mesh):
    """Each rank's rows go to the other's part of the table."""
    store = rj.formula("in v[tokens, cols], i[tokens]: i64\nout t[slots at i, cols] = v * v")
    v, index, table = randn(2, 8), tensor([4, 0]), randn(5, 8).detach()
    expected = table.index_put((index,), v * v)
    shards = [distribute_tensor(each, mesh, [Shard(0)]) for each in (v, index)]
    written = distribute_tensor(table, mesh, [placement])
    assert store(v=shards[0], i=shards[1], t=written) is written
    gradient = torch.autograd.grad(written.full_tensor().sin().sum(), shards[0])
    return whole([written, *gradient]), [
        expected.detach(),
        *torch.autograd.grad(expected.sin().sum(), v),
    ]


def trained(wrap, mesh, *, keep_logits, patches_first=True, model_type="llama", same_batch=False):
    """Two steps of a model that is patched, and of one that is not."""
    original = tiny_model(model_type)
    patched = copy.deepcopy(original)
    if patches_first:
        rj.patch(patched, keep_logits=keep_logits)
    for model in (patched, original):
        wrap(model, mesh)
    rj.patch(patched, keep_logits=keep_logits)
    torch.manual_seed(0 if same_batch else dist.get_rank())
    batches = [{name: each[:, :6] for name, each in batch().items()} for _ in range(2)]

    def steps(model):
        optimizer, found = torch.optim.SGD(model.parameters(), 0.1, foreach=False), []
        for each in batches:
            optimizer.zero_grad()
            output = model(**each)
            assert (output.logits is None) == (model is patched and not keep_logits)
            output.loss.backward()
            gradients = whole(parameter.grad for parameter in model.parameters())
            found += [output.loss.detach(), torch.cat([each.flatten() for each in gradients])]
            optimizer.step()
        return found

    return steps(patched), steps(original)


def fsdp(model, mesh, shards_head=True, **options):
    for module in [*model.model.layers, *[model.lm_head] * shards_head, model]:
        fully_shard(module, mesh=mesh, **options)


def fsdp_with_rounded_logits(model, mesh):
    fully_shard(model.lm_head, mesh=mesh, mp_policy=MixedPrecisionPolicy(output_dtype=torch.half))
    fully_shard(model, mesh=mesh)


def sequence_parallel(model, mesh):
    """The last norm gets DTensors that are split along the tokens."""
    layer = PrepareModuleOutput(output_layouts=Replicate(), desired_output_layouts=Shard(1))
    head = ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate())
    plan = {"model.layers.0": layer, "model.norm": SequenceParallel(), "lm_head": head}
    parallelize_module(model, mesh, plan)


def refusal(call, mesh):
    x = distribute_tensor(inputs(4).x.detach(), mesh, [Shard(1)])
    try:
        call(x)
    except TypeError as error:
        return str(error)
    return "it was not refused"


CASES = {
    **{
        f"{name}, split along axis {axis}": partial(on_shards, name, axis)
        for name in CALLS
        for axis in range(3)
    },
    "a weight for each sample, split by sample": partial(with_a_weight_for_each_sample, 0),
    "a weight for each sample, split by token": partial(with_a_weight_for_each_sample, 1),
    "a written table, split": partial(written_table, Shard(0)),
    "a written table, replicated": partial(written_table, Replicate()),
    "FSDP": partial(trained, fsdp, keep_logits=True),
    "FSDP, no logits": partial(trained, fsdp, keep_logits=False),
    "FSDP, patched last": partial(trained, fsdp, keep_logits=False, patches_first=False),
    "FSDP, tied and capped head": partial(
        trained, partial(fsdp, shards_head=False), keep_logits=False, model_type="gemma2"
    ),
    "FSDP, rounded logits": partial(trained, fsdp_with_rounded_logits, keep_logits=False),
    "sequence parallelism": partial(trained, sequence_parallel, keep_logits=True, same_batch=True),
}
REFUSALS = {
    "must all be DTensors": partial(
        refusal, lambda x: rj.rms_norm(x, (8,), torch.ones(8, device=DEVICE))
    ),
    "pass this rank's shard": partial(
        refusal, lambda x: rj.vocab_parallel_cross_entropy(x, torch.zeros(4).long())
    ),
}


def gather_on_the_host(tensor, *group):
    """Gloo's gather for DTensors takes a GPU's addresses for the host's."""
    collectives = torch.ops._c10d_functional
    gathered = collectives.all_gather_into_tensor(tensor.cpu(), *group)
    return collectives.wait_tensor(gathered).to(tensor.device)


def main(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # A forked process has none of its parent's OpenMP threads, and would wait for them.
    torch.set_num_threads(1)
    rj.use_reference(not HAS_GPU)
    if HAS_GPU:
        torch.cuda.set_device(0)
        torch.library.impl("_c10d_functional::all_gather_into_tensor", "CUDA", gather_on_the_host)
    # NCCL takes one rank for each GPU.
    dist.init_process_group(
        "gloo",
        store=dist.FileStore(str(folder / "store"), RANKS),
        rank=rank,
        world_size=RANKS,
        timeout=datetime.timedelta(minutes=3),
    )
    mesh, results = init_device_mesh(DEVICE, (RANKS,)), {}
    for name, case in {**CASES, **REFUSALS}.items():
        torch.manual_seed(0)
        try:
            results[name] = case(mesh)
        except Exception:
            results[name] = traceback.format_exc()
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()
