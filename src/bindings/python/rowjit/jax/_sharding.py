"""Runs a call on the shards of its rows, and adds up what it sums over them.

JAX has three kinds of mesh axis. Along a manual one, the arrays are local already. Along an
explicit one, their types tell how they are sharded. Along an automatic one, XLA decides later.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax import Array
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from rowjit.jax._axes import Labels, row_labels
from rowjit.jax._contract import DTYPES, Arrays, Call, Type
from rowjit.jax._custom_call import run_locally


def _splittable_labels(call: Call) -> dict[str, Labels]:
    operands = call.contract.operands
    sums = [operands[name] for name, _ in call.outputs if operands[name].is_summed]
    if call.is_separable() and all(each.takes_f32 for each in sums):
        return row_labels(call)
    return {name: (None,) * len(type.shape) for name, type in call.types().items()}


def _all_labels(call: Call) -> dict[str, Labels]:
    """Those of the rows, and one for the columns of each width and for a table's indexed axis."""
    types, found = call.types(), {}
    for name, of_rows in row_labels(call).items():
        operand, shape, labels = call.contract.operands[name], types[name].shape, list(of_rows)
        if operand.has_columns and shape:
            labels[-1] = f"columns{shape[-1]}"
        found[name] = tuple(
            label or (f"{name}_{axis}" if operand.is_table else None)
            for axis, label in enumerate(labels)
        )
    return found


class _Split:
    """How a call is spread over a mesh: labelled axes as its arrays have them, the rest whole."""

    def __init__(
        self, call: Call, labels: dict[str, Labels], mesh: Any, specs: Mapping[str, PartitionSpec]
    ) -> None:
        self._call, self._labels, self._mesh = call, labels, mesh
        self._mesh_axes: dict[str | None, tuple[str, ...]] = {}
        types = call.types()
        for name, spec in specs.items():
            for label, size, entry in zip(
                self._labels[name], types[name].shape, spec, strict=False
            ):
                axes = (entry,) if isinstance(entry, str) else tuple(entry or ())
                is_free = label not in self._mesh_axes and self._used().isdisjoint(axes)
                # XLA would pad uneven shards, and sums would take in the padding.
                if label and axes and is_free and size % self._count(axes) == 0:
                    self._mesh_axes[label] = axes

    def spec(self, name: str) -> PartitionSpec:
        return PartitionSpec(*map(self._mesh_axes.get, self._labels[name]))

    def run_on_shard(self, arrays: Arrays) -> Arrays:
        inputs = {name: self._shard_of(name, type) for name, type in self._call.inputs}
        outputs = {name: self._shard_of(name, type) for name, type in self._call.outputs}
        sums = {name: axes for name in outputs if (axes := self._summed_along(name))}
        # A partial sum is rounded only once it is complete.
        partials = {name: outputs[name]._replace(dtype="f32") for name in sums}
        results = run_locally(self._call.with_types(inputs, outputs | partials), arrays)
        for name, axes in sums.items():
            results[name] = jax.lax.psum(results[name], axes).astype(DTYPES[outputs[name].dtype])
        return results

    def _used(self) -> set[str]:
        return {axis for axes in self._mesh_axes.values() for axis in axes}

    def _count(self, axes: tuple[str, ...]) -> int:
        return math.prod(self._mesh.shape[axis] for axis in axes)

    def _shard_of(self, name: str, type: Type) -> Type:
        counts = (self._count(self._mesh_axes.get(label, ())) for label in self._labels[name])
        shape = tuple(size // count for size, count in zip(type.shape, counts, strict=True))
        return Type(type.dtype, shape)

    def _summed_along(self, name: str) -> tuple[str, ...]:
        lacking = (axes for each, axes in self._mesh_axes.items() if each not in self._labels[name])
        return tuple(axis for axes in lacking for axis in axes)


def _sharding_rule(call: Call) -> SdyShardingRule:
    labels = _splittable_labels(call)
    whole: list[str] = []

    def factor(label: str | None) -> str:
        if label is None:
            whole.append(label := f"whole{len(whole)}")
        return label

    inputs, outputs = (
        tuple(ArrayMapping(*map(factor, labels[name])) for name, _ in group)
        for group in (call.inputs, call.outputs)
    )
    return SdyShardingRule(inputs, outputs, need_replication_factors=tuple(whole))


def _run_on_automatic_axes(call: Call, arrays: Arrays) -> Arrays:
    inputs, outputs = list(dict(call.inputs)), list(dict(call.outputs))

    def positional(run: Callable[[Arrays], Arrays]) -> Callable[..., tuple[Array, ...]]:
        def function(*values: Array) -> tuple[Array, ...]:
            results = run(dict(zip(inputs, values, strict=True)))
            return tuple(results[name] for name in outputs)

        return function

    def partition(mesh: Any, arguments: Any, results: Any) -> tuple[Any, ...]:
        specs = {name: each.sharding.spec for name, each in zip(inputs, arguments, strict=True)}
        split = _Split(call, _splittable_labels(call), mesh, specs)
        manual = mesh.abstract_mesh.update_axis_types(dict.fromkeys(mesh.shape, AxisType.Manual))

        def run_on_shard(shards: Arrays) -> Arrays:
            # This is traced while XLA compiles, under whatever mesh the caller has set. An explicit
            # one would put a sharding inside the all-reduce, which XLA refuses.
            with jax.sharding.use_abstract_mesh(manual):
                return split.run_on_shard(shards)

        return (
            mesh,
            positional(run_on_shard),
            tuple(NamedSharding(mesh, split.spec(name)) for name in outputs),
            tuple(NamedSharding(mesh, split.spec(name)) for name in inputs),
        )

    function = custom_partitioning(positional(lambda whole: run_locally(call, whole)))
    function.def_partition(partition, sharding_rule=lambda *_: _sharding_rule(call))
    return dict(zip(outputs, function(*(arrays[name] for name in inputs)), strict=True))


def _run_on_explicit_axes(call: Call, arrays: Arrays, mesh: Any) -> Arrays:
    specs = {name: jax.typeof(arrays[name]).sharding.spec for name, _ in call.inputs}
    # What is gathered for the kernel is split again, since the carry of a loop must keep its type.
    split = _Split(call, _all_labels(call), mesh, specs)
    results: Arrays = jax.sharding.auto_axes(
        lambda arrays: _run_on_automatic_axes(call, arrays),
        axes=mesh.explicit_axes,
        out_sharding={name: NamedSharding(mesh, split.spec(name)) for name, _ in call.outputs},
    )(arrays)
    return results


def _varying_axes(arrays: Arrays) -> frozenset[str]:
    return frozenset().union(
        *(jax.typeof(each).manual_axis_type.varying for each in arrays.values())
    )


def varying_like(arrays: Arrays, models: Arrays) -> Arrays:
    """Within `shard_map`, marks arrays as differing along each axis that any model does."""
    axes = _varying_axes(models)

    def marked(name: str, array: Array) -> Array:
        lacking = tuple(sorted(axes - _varying_axes({name: array}), key=str))
        return jax.lax.pcast(array, lacking, to="varying") if lacking else array

    return {name: marked(name, array) for name, array in arrays.items()}


def run_sharded(call: Call, arrays: Arrays) -> Arrays:
    # There JAX would hand `partition` no mesh.
    context = jax.sharding.get_abstract_mesh()
    if context.manual_axes and not context.are_all_axes_manual:
        raise NotImplementedError(
            f"{call.contract.name}: shard_map is over the mesh axes {context.manual_axes}; it must "
            f"be over all of {context.axis_names}"
        )
    meshes = (jax.typeof(each).sharding.mesh for each in arrays.values())
    mesh = next((each for each in meshes if each.explicit_axes), None)
    if mesh is None:
        return varying_like(_run_on_automatic_axes(call, arrays), arrays)
    return varying_like(_run_on_explicit_axes(call, arrays, mesh), arrays)


def map_members(function: Callable[[Arrays], Arrays], batch: Arrays) -> Arrays:
    """As `jax.lax.map`, which refuses a batch that is sharded along an explicit axis."""
    specs = (jax.typeof(each).sharding.spec for each in batch.values())
    axes = next((spec[0] for spec in specs if spec[0] is not None), None)
    results: Arrays = jax.lax.map(function, _with_first_axis_along(None, batch))
    return _with_first_axis_along(axes, results)


def _with_first_axis_along(axes: Any, arrays: Arrays) -> Arrays:
    def resharded(array: Array) -> Array:
        sharding = jax.typeof(array).sharding
        first, *others = sharding.spec
        if first == axes:
            return array
        result: Array = jax.reshard(array, sharding.update(spec=PartitionSpec(axes, *others)))
        return result

    return {name: resharded(array) for name, array in arrays.items()}
