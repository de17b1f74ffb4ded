"""The kernels of linear_token_logprob and of the divergences between two heads.

The built-in operations have no cap, top token or mask, and give no gradient beside their result.
These gradients are written out, so that they can replace the logits and a probability of 0 adds
nothing to them. Each function returns the id of an operation.
"""

import functools

from rowjit import _native

# The logarithm of a probability that float32 takes for 0. It keeps 0 * -inf out of the sums.
_VANISHING = -1000


def _parsed(name: str, *parts: str) -> str:
    return _native.Formula.parse("\n".join(parts).encode(), name).op()


def _distribution(x: str, p: str, has_cap: bool, scale: str = "1") -> str:
    """Defines `p`, `log_p`, the `z_p` that it is the softmax of, and dz/dx as `slope_p`."""
    if has_cap:
        logits = f"""
            in {x}_softcap
            tanh_{p} = tanh({x} * ({scale} / {x}_softcap))
            z_{p} = tanh_{p} * ({x}_softcap / temperature)
            slope_{p} = (1 - tanh_{p} * tanh_{p}) * ({scale} / temperature)
        """
    else:
        logits = f"""
            slope_{p} = {scale} / temperature
            z_{p} = {x} * slope_{p}
        """
    return f"""
        {logits}
        log_{p} = log_softmax(z_{p})
        {p} = exp(log_{p})
    """


def _token(has_cap: bool) -> str:
    return f"""
        in x[rows, cols], target[rows]: i64, ignore_index: i64, temperature, logit_scale
        counts = target != ignore_index
        {_distribution("x", "p", has_cap, "logit_scale")}
        finite_log_p = maximum(log_p, {_VANISHING})
        row_entropy = -sum(p * finite_log_p)
    """


@functools.cache
def token_logprob_formula(has_cap: bool) -> str:
    # The cap would round distinct logits to a tie, so the top token is chosen before it.
    ranked = "x * logit_scale" if has_cap else "z_p"
    results = f"""
        out logprob: f32 = where(counts, pick(log_p, target), 0)
        out entropy: f32 = where(counts, row_entropy, 0)
        out top_token = where(counts, argmax({ranked}), -1)
    """
    return _parsed("linear_token_logprob", _token(has_cap), results)


@functools.cache
def token_logprob_gradient_formula(has_cap: bool, through_entropy: bool) -> str:
    gradient = f"""
        in dlogprob[rows]?: f32 = 0 {", dentropy[rows]: f32" if through_entropy else ""}
        pull = where(target >= 0 and target < cols, dlogprob, nan)
        on_each = pull {"+ dentropy * (finite_log_p + row_entropy)" if through_entropy else ""}
        out dx = where(counts, (where(col == target, pull, 0) - p * on_each) * slope_p, 0)
    """
    return _parsed("linear_token_logprob", _token(has_cap), gradient)


def _relative_entropy(p: str, q: str) -> str:
    return f"""
        log_ratio = log_{p} - log_{q}
        divergence = sum(where({p} == 0, 0, {p} * log_ratio))
        dz_{p} = where({p} == 0, 0, {p} * (log_ratio - divergence))
        dz_{q} = {q} - {p}
    """


_JENSEN_SHANNON = f"""
    in beta
    # The least normal number keeps the logarithm finite where neither side has any mass.
    log_mixture = log(beta * p + (1 - beta) * q + {2.0**-126})
    log_ratio_p = maximum(log_p, {_VANISHING}) - log_mixture
    log_ratio_q = maximum(log_q, {_VANISHING}) - log_mixture
    kl_p = sum(p * log_ratio_p)
    kl_q = sum(q * log_ratio_q)
    divergence = beta * kl_p + (1 - beta) * kl_q
    dz_p = beta * p * (log_ratio_p - kl_p)
    dz_q = (1 - beta) * q * (log_ratio_q - kl_q)
"""
_DIVERGENCES = {
    "kl": _relative_entropy("p", "q"),
    "reverse_kl": _relative_entropy("q", "p"),
    "js": _JENSEN_SHANNON,
}


@functools.cache
def divergence_formula(kind: str, has_caps: tuple[bool, bool], needs: tuple[bool, bool]) -> str:
    """The pairs are for `x` and for `other`."""
    return _parsed(
        "linear_divergence",
        "in x[rows, cols], other[rows, cols], temperature",
        "in mask[rows]?: bool = 1, dy[rows]?: f32 = 1",
        _distribution("x", "p", has_caps[0]),
        _distribution("other", "q", has_caps[1]),
        _DIVERGENCES[kind],
        "out y: f32 = where(mask, divergence, 0)",
        "out dx = where(mask, dz_p * (dy * slope_p), 0)" if needs[0] else "",
        "out dother = where(mask, dz_q * (dy * slope_q), 0)" if needs[1] else "",
    )
