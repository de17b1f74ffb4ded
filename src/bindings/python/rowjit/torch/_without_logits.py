"""Runs a language model's own forward so that its logits never exist.

The forward gets a stand-in for the model. The stand-in's head only notes its input, and its loss
function then calls the real head, with all hooks, and takes over the projection within that call.
That is the only time at which FSDP or a `device_map` has the head's weight at hand.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rowjit.torch._causal_lm import causal_lm_loss, next_token_loss
from rowjit.torch._context import has_function_mode
from rowjit.torch._linear_cross_entropy import linear_cross_entropy
from rowjit.torch._originals import has_usual_call, is_original, runs_forward_of_class
from rowjit.torch._rewrite.source import innermost
from rowjit.torch._subclass import is_outermost, own_forward
from rowjit.torch._unformed_logits import UnformedLogits, formed, warn_of_logits


def head_of(model: Any) -> str | None:
    """The name of the child that gives the logits, if the model's forward calls that itself."""
    head = model.get_output_embeddings()
    names = getattr(getattr(innermost(own_forward(model)), "__code__", None), "co_names", ())
    # What stands in for the logits would fail a test of their type.
    tests_types = "is_tensor" in names or {"isinstance", "Tensor"} <= {*names}
    children = model._modules.items() if "loss_function" in names and not tests_types else ()
    return next((name for name, each in children if each is head and name in names), None)


def need_of_logits(model: Any, name: str) -> str | None:
    """Why the model's logits have to exist, if anything might look at them or change them."""
    head = getattr(model, name)
    if model.loss_function is not causal_lm_loss:
        return "the model has a loss function of its own"
    is_linear = is_original(type(head).forward, nn.Linear.__module__, "Linear.forward")
    if not is_linear or not runs_forward_of_class(head):
        return f"{name} does not run the forward of nn.Linear"
    if hasattr(head, "parametrizations"):
        return f"{name} is parametrized"
    if not has_usual_call(head) or not has_usual_call(model):
        return f"{name} or the model has a __call__ of its own"
    if _has_hooks(head, ("forward_pre", "forward", "backward_pre", "backward")):
        return f"{name} has hooks"
    return "the model has hooks" if _has_hooks(model, ("forward", "backward")) else None


def _need_of_call(model: nn.Module) -> str | None:
    """The same, for what can only come after the patch."""
    if not is_outermost(model):
        return "the model's forward has been wrapped or overridden"
    if has_function_mode():
        return "a TorchFunctionMode is active"
    return None


def _has_hooks(module: Any, kinds: Sequence[str]) -> bool:
    hooks = [] if not hasattr(module, "_hf_hook") else [module._hf_hook]
    for kind in kinds:
        hooks += getattr(module, f"_{kind}_hooks").values()
        hooks += getattr(nn.modules.module, f"_global_{kind}_hooks").values()
    return not all(_only_moves_weights(hook) for hook in hooks)


def _only_moves_weights(hook: object) -> bool:
    owner = type(getattr(hook, "__self__", hook))
    if owner.__module__ == "accelerate.hooks":
        return owner.__name__ == "AlignDevicesHook"
    return owner.__module__.startswith("torch.distributed.fsdp.")


class _LossInPlaceOfProjection(TorchFunctionMode):
    def __init__(self, loss_of: Callable[..., Tensor]) -> None:
        super().__init__()
        self.loss_of = loss_of
        self.loss: Tensor | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # A subclass, such as a quantized or a sharded weight, has a projection of its own.
        if func is nn.functional.linear and all(_is_ordinary(each) for each in args):
            self.loss = self.loss_of(*args)
            return self.loss
        return func(*args, **(kwargs or {}))


def _is_ordinary(tensor: Tensor | None) -> bool:
    if tensor is None:
        return True
    return type(tensor) in (Tensor, nn.Parameter) and tensor.dtype is not torch.float64


def _chunk_rows(weight: Tensor) -> int:
    """Each chunk reads and writes the weight's float32 gradient, so it may be as large as that."""
    return min(max(4 * weight.shape[1] // weight.itemsize, 2048), 4096)


class _Head:
    def __init__(self, head: nn.Module) -> None:
        self._head = head

    def __getattr__(self, name: str) -> Any:
        return getattr(self._head, name)

    def __call__(self, hidden: Tensor) -> UnformedLogits:
        return UnformedLogits(self._head, hidden)


class _StandIn:
    _model: Any = None  # Dynamo asks for its class before it runs `__init__`

    def __init__(self, model: Any, head: str) -> None:
        object.__setattr__(self, "_model", model)
        object.__setattr__(self, head, _Head(getattr(model, head)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._model, name, formed(value))

    # transformers looks up by the class which outputs a model can record.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _StandIn if self._model is None else type(self._model)

    def loss_function(
        self, logits: Any, labels: Tensor, vocab_size: int, *args: Any, **kwargs: Any
    ) -> Tensor:
        if not isinstance(logits, UnformedLogits) or not logits.can_wait:
            return causal_lm_loss(formed(logits), labels, vocab_size, *args, **kwargs)

        def loss_of(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
            options = {"linear_bias": bias, **logits.loss_options()}
            if weight.requires_grad and torch.is_grad_enabled():
                options["chunk_rows"] = _chunk_rows(weight)
            of_targets = partial(linear_cross_entropy, hidden.flatten(0, -2), weight, **options)
            return next_token_loss(of_targets, hidden.device, labels, *args, **kwargs)

        interception = _LossInPlaceOfProjection(loss_of)
        with interception:
            result: Tensor = logits.head(logits.hidden)
        loss = interception.loss
        if loss is None:
            warn_of_logits("the weight of the head or its input is a tensor subclass, or float64")
            return causal_lm_loss(logits.finished(result), labels, vocab_size, *args, **kwargs)
        if result.dtype is loss.dtype:
            return result
        # FSDP has rounded it as it would logits, and its backward starts from that.
        return result.to(loss.dtype) + (loss - result).detach().nan_to_num()


def wants_only_loss(kwargs: dict[str, Any]) -> bool:
    wants_logits = not isinstance(kept := kwargs.get("logits_to_keep", 0), int) or kept != 0
    return kwargs.get("labels") is not None and not wants_logits


def run_on_stand_in(forward: Any, model: Any, head: str, /, *args: Any, **kwargs: Any) -> Any:
    return _stripped(forward(_StandIn(model, head), *args, **kwargs))


def without_logits(forward: Any, with_logits: Any, head: str, in_evaluation: bool) -> Any:
    """A forward that runs the model's own on a stand-in where it can, and else `with_logits`."""

    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (self.training or in_evaluation) or not wants_only_loss(kwargs):
            return with_logits(self, *args, **kwargs)
        # Hooks and wrappers may have come since the patch.
        if reason := need_of_logits(self, head) or _need_of_call(self):
            warn_of_logits(reason)
            return with_logits(self, *args, **kwargs)
        return run_on_stand_in(forward, self, head, *args, **kwargs)

    return run


def _is_unformed(value: object) -> bool:
    return isinstance(value, UnformedLogits) and value.tensor is None


def _stripped(output: Any) -> Any:
    def shallow(value: Any) -> Any:
        return value.tensor if isinstance(value, UnformedLogits) else value

    if isinstance(output, dict):
        return type(output)(**{k: shallow(v) for k, v in output.items() if not _is_unformed(v)})
    if type(output) is tuple:
        return tuple(shallow(each) for each in output if not _is_unformed(each))
    if isinstance(output, tuple):
        return type(output)(*map(shallow, output))
    for name, value in getattr(output, "__dict__", {}).items():
        vars(output)[name] = shallow(value)
    return formed(output)
