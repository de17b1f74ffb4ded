"""The back end of `torch.compile`: Inductor, with rowjit's kernels where they are faster.

`nodes` says what one node of Dynamo's graph is, and `timeline` what holds when it runs. A `region`
is a set of nodes that one call can stand for, and the tracer of `fuse` makes a `kernel` of it,
which has to fit in `shared_memory`. `search` grows a region from each reduction, `gain` judges it,
and `backend` puts it in the graph.
"""
