"""Lets a matrix product keep, in place of its input, the means to work that out again.

A kernel's backward keeps the kernel's inputs anyway, so its result then costs no memory.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# Takes the sources, and the gradient of what it works out if that is at hand.
WorkOut = Callable[[Sequence[Tensor], Tensor | None], Tensor]


class Recipe(NamedTuple):
    work_out: WorkOut
    sources: Sequence[Tensor]


# By the id of the result, with its version and those of the sources. An attribute of the tensor
# would be pickled with it, and a WeakIdKeyDictionary shows in the time of a step.
_recipes: dict[int, tuple[Recipe, list[int], object]] = {}


def _saving_hook() -> Any:
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks and hooks[0]


def offer_recipe(result: Tensor, work_out: WorkOut, sources: Sequence[Tensor]) -> None:
    # PyTorch's own hooks checkpoint or offload, and keep nothing on the device as it is.
    if (hook := _saving_hook()) and getattr(hook, "__module__", "").startswith("torch."):
        return
    forget = weakref.ref(result, functools.partial(_recipes.pop, id(result)))
    _recipes[id(result)] = Recipe(work_out, sources), _versions(result, sources), forget


def _versions(result: Tensor, sources: Sequence[Tensor]) -> list[int]:
    # A new `data` changes no version.
    return [result.data_ptr(), result._version, *[each._version for each in sources]]


def withdraw_recipe(id_of_result: int) -> None:
    """After the backward it would only keep its sources alive."""
    _recipes.pop(id_of_result, None)


def recipe_of(tensor: Tensor) -> Recipe | None:
    if id(tensor) not in _recipes:
        return None
    recipe, versions, _ = _recipes[id(tensor)]
    if versions != _versions(tensor, recipe.sources):
        return None
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return recipe
    # FSDP may have freed a parameter by the time that a later module's backward asks.
    kept = [e.detach().clone() if isinstance(e, nn.Parameter) else e for e in recipe.sources]
    return Recipe(recipe.work_out, kept)


def _checked(tensors: Sequence[Tensor]) -> Callable[[], Sequence[Tensor]]:
    """Autograd leaves it to a hook to notice that a tensor has been overwritten."""
    kept, versions = [each.detach() for each in tensors], [each._version for each in tensors]

    def unchanged() -> Sequence[Tensor]:
        if versions != [each._version for each in kept]:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                "inplace operation"
            )
        return kept

    return unchanged


def recomputed(tensor: Tensor) -> contextlib.AbstractContextManager[Any]:
    """Within it, any operation keeps the recipe of this tensor, if it has one, and not its data."""
    recipe = recipe_of(tensor)
    if recipe is None or not torch.is_grad_enabled() or _saving_hook():
        return contextlib.nullcontext()
    # What autograd keeps refers to the hooks, so they must hold on to no tensor for long.
    memory = tensor.untyped_storage().data_ptr(), tensor.dtype, tensor._version
    offered = weakref.ref(tensor)

    def pack(saved: Tensor) -> Callable[[], Tensor]:
        is_plain = type(saved) is Tensor and saved.layout is torch.strided
        is_same = is_plain and memory == (
            saved.untyped_storage().data_ptr(),
            saved.dtype,
            saved._version,
        )
        found = recipe_of(whole) if is_same and (whole := offered()) is not None else None
        if found is None:
            itself = _checked([saved])
            return lambda: itself()[0]
        work_out, sources = found.work_out, _checked(found.sources)
        view = saved.shape, saved.stride(), saved.storage_offset()
        return lambda: work_out(sources(), None).as_strided(*view)

    return torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed())
