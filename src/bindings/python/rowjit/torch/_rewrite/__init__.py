"""Makes a module's forward call fused kernels, and leaves the rest of its code as it is.

`source` reads the forward, `steps` takes its statements apart, and `regions` gathers those that
may be row-wise. `probe` traces each of these, and one that proves to be worth a kernel becomes a
`site`, which traces it again for the arguments that it really gets. `forward` joins all that.
"""
