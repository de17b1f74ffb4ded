"""What holds for every call in the process."""

from rowjit import _native


def use_dependent_launch(enabled: bool) -> None:
    """Lets rowjit's kernels start while the one before them still runs, in the whole process."""
    _native.use_dependent_launch(bool(enabled))


def use_reference(enabled: bool) -> None:
    """Lets CPU tensors run on the float64 interpreter, in the whole process. It is for tests."""
    _native.use_reference(bool(enabled))


def use_batch_invariant(enabled: bool) -> None:
    """Gives a row's results the same bits in any batch, in the whole process."""
    _native.use_batch_invariant(bool(enabled))


def use_width_ranges(enabled: bool | None) -> None:
    """Whether a kernel serves a range of widths. With None, that starts once the widths change."""
    _native.use_width_ranges(None if enabled is None else bool(enabled))
