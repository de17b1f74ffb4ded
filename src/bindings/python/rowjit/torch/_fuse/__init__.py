"""Traces PyTorch code, writes it as a formula, and runs that in its place.

`state` writes `checks` of what a function can read. By the `rules`, `tracer` records what it does
as a `graph` over `axes`. `layout` divides that among kernels, `text` writes each as a formula, and
`launch` or `training` runs it. A `trace` holds all that, and `traces` chooses one for each call.
"""
