"""How each library is called. An instance serves one cell."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module

import torch
import torch._dynamo
import torch._functorch.config
import torch._inductor.config
import triton
from torch import Tensor

from cells import Cell
from operands import Call, Operands, run_forward
from operation import EPS, Outputs, as_tuple


class Library:
    # Imported only on use, because the library may not be installed.
    modules: tuple[str, ...] = ()
    forward: Callable[..., Outputs]

    def __init__(self, cell: Cell) -> None:
        self.cell = cell

    def loss_and_gradient(self, x: Tensor, target: Tensor, ones: Tensor) -> Sequence[Tensor]:
        x = x.detach().requires_grad_()
        (loss,) = as_tuple(self.forward(x, target))
        return loss.detach(), *torch.autograd.grad(loss, x, ones)

    def bind(self, operands: Operands) -> Call:
        """Does what is not timed, which for a backward is the forward."""
        if self.cell.is_forward:
            return lambda: as_tuple(self.forward(*operands.inputs))
        if self.cell.is_loss_with_gradient:
            return partial(self.loss_and_gradient, *operands.inputs, *operands.upstream)
        return run_forward(self.cell.operation, self.forward, operands)[1]


class Rowjit(Library):
    modules = ("rowjit.torch",)

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self.api = import_module("rowjit.torch")
        self.forward = partial(cell.operation.rowjit, self.api)

    def loss_and_gradient(self, x: Tensor, target: Tensor, ones: Tensor) -> Sequence[Tensor]:
        fused = self.api.cross_entropy_with_gradient
        return tuple(fused(x, target, reduction="none", inplace=True))


class RowjitWithSetting(Rowjit):
    # The function of rowjit.torch that turns it on and off.
    switch: str

    def bind(self, operands: Operands) -> Call:
        plain_call = super().bind(operands)
        use = getattr(self.api, self.switch)

        def call() -> Sequence[Tensor]:
            use(True)
            try:
                return plain_call()
            finally:
                use(False)

        return call


class RowjitDependentLaunch(RowjitWithSetting):
    switch = "use_dependent_launch"


class RowjitBatchInvariant(RowjitWithSetting):
    switch = "use_batch_invariant"


class Eager(Library):
    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self.formula = formula = cell.operation.pytorch
        dtypes = [cell.dtype_of(output) for output in cell.operation.outputs]

        def forward(*inputs: Tensor) -> Outputs:
            outputs = zip(as_tuple(formula(*inputs)), dtypes, strict=True)
            return tuple(output.to(dtype) for output, dtype in outputs)

        self.forward = forward


class Compiled(Eager):
    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        # Else the choice of a process that shared the GPU with others would be the one timed.
        torch._inductor.config.autotune_local_cache = False
        # A backward that is replayed must not overwrite what the forward saved.
        torch._functorch.config.donated_buffer = False
        torch.compiler.reset()
        # With fullgraph, a graph break or too many recompilations is an error.
        compiled = partial(torch.compile, fullgraph=True, dynamic=False)
        self.forward = compiled(self.forward)
        self.compiled_loss_and_gradient = compiled(self._loss_and_gradient_in_one_graph)
        self.graphs_before = _compiled_graphs()

    def _loss_and_gradient_in_one_graph(
        self, x: Tensor, target: Tensor, ones: Tensor
    ) -> Sequence[Tensor]:
        loss, backward = torch.func.vjp(lambda logits: self.formula(logits, target), x)[:2]
        return loss, *backward(ones)

    def loss_and_gradient(self, x: Tensor, target: Tensor, ones: Tensor) -> Sequence[Tensor]:
        return tuple(self.compiled_loss_and_gradient(x, target, ones))

    def bind(self, operands: Operands) -> Call:
        unchecked_call = super().bind(operands)

        def call() -> Sequence[Tensor]:
            outputs = unchecked_call()
            if _compiled_graphs() == self.graphs_before:
                raise RuntimeError("torch.compile compiled nothing; is it disabled?")
            return outputs

        return call


def _compiled_graphs() -> int:
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


class Liger(Library):
    """Its Triton kernels. Those that it has in CuTe DSL are adapted from QuACK's."""

    modules = ("liger_kernel.ops",)

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self.forward = getattr(self, cell.operation.name)
        self.ops = import_module(f"liger_kernel.ops.{cell.operation.name}")

    def softmax(self, x: Tensor) -> Tensor:
        return _tensor(self.ops.LigerSoftmaxFunction.apply(x))

    def rms_norm(self, x: Tensor, weight: Tensor) -> Tensor:
        offset, casting_mode, overwrites_dy = 0.0, "llama", False
        function = self.ops.LigerRMSNormFunction
        return _tensor(function.apply(x, weight, EPS, offset, casting_mode, overwrites_dy))

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return _tensor(self.ops.LigerLayerNormFunction.apply(x, weight, bias, EPS))

    def cross_entropy(self, x: Tensor, target: Tensor) -> Tensor:
        return self._launch_loss(x, target, writes_gradient=False)

    def loss_and_gradient(self, x: Tensor, target: Tensor, ones: Tensor) -> Sequence[Tensor]:
        return self._launch_loss(x, target, writes_gradient=True), x

    def _launch_loss(self, x: Tensor, target: Tensor, writes_gradient: bool) -> Tensor:
        """Liger's function waits for the GPU, which no graph can hold. This is its launch alone."""
        rows, cols = x.shape
        loss = x.new_empty(rows, dtype=torch.float32)
        self.ops.liger_cross_entropy_kernel[(rows,)](
            X_ptr=x,
            X_stride=cols,
            Y_ptr=target,
            Y_stride=1,
            weight_ptr=None,
            loss_ptr=loss,
            z_loss_ptr=None,
            loss_stride=1,
            token_accuracy_ptr=None,
            token_accuracy_stride=0,
            predicted_tokens_ptr=None,
            predicted_tokens_stride=0,
            n_cols=cols,
            n_non_ignore=rows,
            sum_non_ignore_weight=rows,
            weight_sum=0.0,
            ignore_index=-100,
            lse_square_scale=0.0,
            label_smoothing=0.0,
            reduction="none",
            softcap=None,
            RETURN_Z_LOSS=False,
            RETURN_TOKEN_ACCURACY=False,
            RETURN_PREDICTED_TOKENS=False,
            BLOCK_SIZE=min(self.ops.MAX_FUSED_SIZE, triton.next_power_of_2(cols)),
            HAS_WEIGHT=False,
            HAS_SOFTCAPPING=False,
            HAS_GRADIENTS=writes_gradient,
            num_warps=32,
        )
        return loss


class Quack(Library):
    modules = ("quack",)

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self.forward = getattr(self, cell.operation.name)
        self.api = import_module("quack")
        self.norms = import_module("quack.rmsnorm")
        self.losses = import_module("quack.cross_entropy")

    def softmax(self, x: Tensor) -> Tensor:
        return _tensor(self.api.softmax(x))

    def rms_norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return _tensor(self.api.rmsnorm(x, weight, eps=EPS))

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return _tensor(self.norms.layernorm_fwd(x, weight, bias, EPS))

    def cross_entropy(self, x: Tensor, target: Tensor) -> Tensor:
        return _tensor(self.losses.cross_entropy_fwd(x, target))

    def loss_and_gradient(self, x: Tensor, target: Tensor, ones: Tensor) -> Sequence[Tensor]:
        options = {"return_dx": True, "inplace_backward": True}
        return tuple(self.losses.cross_entropy_fwd(x, target, **options))

    def bind(self, operands: Operands) -> Call:
        if self.cell.operation.name != "layer_norm":
            return super().bind(operands)
        # Its layer norm takes only float32 parameters, and is not tied to autograd.
        x, weight, bias = operands.x, *(parameter.float() for parameter in operands.inputs[1:])
        if self.cell.is_forward:
            return super().bind(Operands((x, weight, bias)))
        statistics = {"return_rstd": True, "return_mean": True}
        _, rstd, mean = self.norms.layernorm_fwd(x, weight, bias, EPS, **statistics)
        return partial(self.norms.layernorm_bwd, x, weight, *operands.upstream, rstd, mean)


def _tensor(result: object) -> Tensor:
    if not isinstance(result, Tensor):
        raise TypeError(f"the result is a {type(result).__name__}; it must be a tensor")
    return result


LIBRARIES: dict[str, type[Library]] = {
    "rowjit": Rowjit,
    "dependent": RowjitDependentLaunch,
    "invariant": RowjitBatchInvariant,
    "eager": Eager,
    "compile": Compiled,
    "liger": Liger,
    "quack": Quack,
}
