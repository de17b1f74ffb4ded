"""patch and unpatch."""

import functools
import warnings
from typing import Any

from torch import nn
from torch.jit import ScriptModule
from torch.nn.modules.lazy import LazyModuleMixin

from rowjit.torch._causal_lm import (
    causal_lm_loss,
    has_fused_loss,
    is_language_model,
    why_loss_stays,
)
from rowjit.torch._experts import experts_forward, follows_interface, prove_gate
from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._originals import runs_forward_of_class
from rowjit.torch._rewrite.forward import Rewritten, rewritten
from rowjit.torch._saved_by_0_2 import (  # noqa: F401
    GemmaStyleRMSNorm,
    LlamaStyleRMSNorm,
    drop_saved_forward,
)
from rowjit.torch._subclass import Options, options_of, own_forward, restore_forward, take_forward
from rowjit.torch._without_logits import head_of, need_of_logits, without_logits

_without_logits = functools.cache(without_logits)


class PatchReport(dict[str, str]):
    """What is now fused in each part that changed, by its name. `left` has why others are not."""

    def __init__(self) -> None:
        super().__init__()
        self.left: dict[str, str] = {}


def _joined(*names: str) -> str:
    return ".".join(filter(None, names))


class _Patcher:
    """Each of its steps changes one module, and none of that one's children."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.report = PatchReport()
        self.surprises: list[str] = []  # what is left, where a user would count on the patch

    def _leave(self, name: str, reason: str) -> None:
        self.report.left[name] = reason
        self.surprises.append(name)

    def swap_loss(self, name: str, model: Any) -> None:
        if has_fused_loss(model):
            return
        if reason := why_loss_stays(model):
            self._leave(_joined(name, "loss_function"), reason)
        else:
            model.loss_function = causal_lm_loss
            self.report[_joined(name, "loss_function")] = "cross_entropy"

    def swap_forward(self, name: str, module: nn.Module) -> None:
        before, options, own = options_of(module), self._options, own_forward(module)
        if before is not None:
            # No call gives back what an earlier one has saved.
            options = Options(*(a and b for a, b in zip(options, before, strict=True)))
        forward, fused, left = _row_wise_forward(module, saves_memory=not options.keep_logits)
        changes = {name: ", ".join(dict.fromkeys(fused))} if fused and before is None else {}
        if left:
            self.report.left[name] = "; ".join(dict.fromkeys(left))
        if not options.keep_logits and is_language_model(module):
            name, head = _joined(name, "forward"), head_of(module)
            if head is None:
                self._leave(name, "it does not simply pass the result of its head to loss_function")
            elif reason := need_of_logits(module, head):
                self._leave(name, reason)
            else:
                forward = _without_logits(own, forward, head, not options.keep_eval_logits)
                changes |= {name: "linear_cross_entropy"} if options != before else {}

        if forward is not own and not runs_forward_of_class(module):
            self._leave(name, "its forward has been wrapped or overridden")
        elif forward is not own:
            take_forward(module, forward, options)
            self.report.update(changes)


def _row_wise_forward(module: nn.Module, saves_memory: bool) -> Rewritten:
    made = rewritten(module, saves_memory)
    if not follows_interface(own_forward(module)):
        return made
    try:
        prove_gate(module)
    except Refusal as refusal:
        return made._replace(left=(f"its gate: {refusal.reason}",))
    return Rewritten(experts_forward(made.forward, saves_memory), ("experts", *made.fused))


def patch_again(module: nn.Module, options: Options) -> None:
    """For a copy of a module that was patched, which has its own copies of the children."""
    _Patcher(options).swap_forward("", module)


def patch(
    model: nn.Module, *, keep_logits: bool = True, keep_eval_logits: bool = True
) -> PatchReport:
    """Makes a model run its norms, gates, rotary embeddings and loss as fused kernels, in place.

    Without `keep_logits`, a call with labels in training mode computes its loss in chunks and
    returns no logits, and the backward works cheap activations out again. Without
    `keep_eval_logits` too, such a call returns none in evaluation either.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"patch: model is a {type(model).__name__}; it must be an nn.Module")
    if keep_logits and not keep_eval_logits:
        raise ValueError("patch: keep_eval_logits=False needs keep_logits=False")
    if not keep_logits and not any(map(is_language_model, model.modules())):
        raise ValueError(
            f"patch: keep_logits=False needs a language model, not {type(model).__name__}"
        )

    patcher = _Patcher(Options(bool(keep_logits), bool(keep_eval_logits)))
    for name, module in model.named_modules():
        if isinstance(module, (ScriptModule, LazyModuleMixin)):
            patcher.report.left[name] = "it is scripted, or has no parameters yet"
            continue
        if is_language_model(module):
            patcher.swap_loss(name, module)
        patcher.swap_forward(name, module)
    left = patcher.report.left
    for reason in dict.fromkeys(left[each] for each in patcher.surprises):
        first, *others = (each for each in patcher.surprises if left[each] == reason)
        more = f" and {len(others)} more like it" if others else ""
        message = f"rowjit.torch.patch left {first or 'the model'}{more} alone: {reason}"
        warnings.warn(message, stacklevel=2)
    return patcher.report


def unpatch(model: nn.Module) -> None:
    """Undoes `patch`, in place."""
    for module in model.modules():
        if has_fused_loss(module):
            del module._loss_function
        drop_saved_forward(module)
        restore_forward(module)
