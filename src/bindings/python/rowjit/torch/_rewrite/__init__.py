"""Makes a module's forward call fused kernels, and leaves the rest of its code as it is.

`source` reads the forward, `steps` takes its statements apart, and `regions` gathers those that
may be row-wise. `candidates` has `probe` trace each of these, and one that is worth a kernel
becomes a `site`, which traces it again for the arguments that it really gets.
"""
