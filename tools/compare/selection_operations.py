"""argmax and top-k, for sampling a token and for routing one to its experts."""

from dataclasses import replace

import torch

from operation import PER_ROW, Operand, Operation, X


def top(k: int, sorts: bool = True) -> Operation:
    return Operation(
        f"top_{k}",
        (X,),
        (Operand("values", ("rows", k)), Operand("indices", ("rows", k), torch.int64)),
        pytorch=lambda x: torch.topk(x, k, sorted=sorts),
        rowjit=lambda api, x: api.topk(x, k, sorted=sorts),
        gradient_pass=None,
        sorts=sorts,
    )


def _router(k: int) -> Operation:
    return replace(top(k), name=f"router_top_{k}", rivals=("eager",))


ARGMAX = Operation(
    "argmax",
    (X,),
    (Operand("indices", PER_ROW, torch.int64),),
    pytorch=lambda x: x.argmax(-1),
    rowjit=lambda api, x: api.argmax(x, -1),
    gradient_pass=None,
)

SAMPLERS = (ARGMAX, top(50))

# By the number of experts, as open models have them.
ROUTERS = {
    experts: _router(k)
    for experts, k in ((32, 4), (128, 8), (160, 6), (256, 8), (384, 8), (512, 10))
}
