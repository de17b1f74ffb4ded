"""What the calls of Liger, QuACK and FlashInfer in docs/migrating.md compute, in plain PyTorch.

Each has its peer's order of arguments and defaults, as far as the page uses them. It returns what
the peer would write in place, without the last rounding, and a sampler returns its distribution.
"""

import math

import torch
import torch.nn.functional as F


def normed(x, eps):
    x = x.float()
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def rotated(x, cos, sin, interleaved=False):
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    pairs = torch.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2)
    return pairs.flatten(-2)


def jensen_shannon(student, teacher, beta):
    """Of log-probabilities, for each row. The teacher has the share beta of the mixture."""
    mixture = (beta * teacher.exp() + (1 - beta) * student.exp()).log()
    terms = [each.exp() * (each - mixture) for each in (teacher, student)]
    return (beta * terms[0] + (1 - beta) * terms[1]).sum(-1)


def filtered(probs, top_k=math.inf, top_p=math.inf):
    """Keeps a token if fewer than top_k are likelier, and those have less than top_p together."""
    likelier = probs[..., None, :] > probs[..., None]
    mass = (likelier * probs[..., None, :]).sum(-1)
    return F.normalize(probs * (likelier.sum(-1) < top_k) * (mass < top_p), 1, -1)


class Liger:
    def liger_rms_norm(x, weight, eps, offset=0.0, casting_mode="llama"):
        row = normed(x, eps)
        return (row.to(x.dtype) if casting_mode == "llama" else row) * (offset + weight.float())

    def liger_fused_add_rms_norm(x, residual, weight, eps):
        return Liger.liger_rms_norm(x + residual, weight, eps), x + residual

    def liger_layer_norm(x, weight, bias, eps):
        return F.layer_norm(x, weight.shape, weight, bias, eps)

    def liger_softmax(x):
        return x.softmax(-1)

    def liger_swiglu(a, b):
        return F.silu(a) * b

    def liger_geglu(a, b):
        return F.gelu(a, approximate="tanh") * b

    def liger_rope(q, k, cos, sin):
        def turned(x):
            a, b = x.chunk(2, -1)
            return x * cos.unsqueeze(1) + torch.cat([-b, a], -1) * sin.unsqueeze(1)

        return turned(q), turned(k)

    def liger_cross_entropy(x, target, *, lse_square_scale, softcap):
        x = softcap * torch.tanh(x / softcap)
        z_loss = x[target != -100].logsumexp(-1).square().mean()
        return F.cross_entropy(x, target) + lse_square_scale * z_loss

    def liger_fused_linear_cross_entropy(x, weight, target, bias, ce_weight):
        return F.cross_entropy(F.linear(x, weight, bias), target, ce_weight)

    def liger_kl_div(x, target, *, reduction):
        return F.kl_div(x, target, reduction=reduction)

    def liger_jsd(student, teacher, *, beta):
        return jensen_shannon(student, teacher, beta).mean()

    def liger_fused_linear_jsd(x, weight, teacher_x, teacher_weight, labels, beta, *, temperature):
        logits = F.linear(x, weight), F.linear(teacher_x, teacher_weight)
        student, teacher = ((each / temperature).log_softmax(-1) for each in logits)
        return jensen_shannon(student, teacher, beta)[labels != -100].mean()


class QuACK:
    def rmsnorm(x, weight, bias=0, residual=0, *, eps=1e-6, prenorm=False):
        total = x.float() + residual
        y = normed(total, eps) * weight + bias
        return (y, total) if prenorm else y

    def layernorm_fwd(x, weight, bias, eps=1e-6):
        return F.layer_norm(x, weight.shape, weight, bias, eps)

    def softmax(x):
        return x.softmax(-1)

    def cross_entropy(x, target, *, weight):
        return F.cross_entropy(x, target, weight)

    def cross_entropy_fwd(x, target, *, return_dx):
        x = x.detach().requires_grad_(return_dx)
        loss = F.cross_entropy(x, target, reduction="none")
        return loss, *torch.autograd.grad(loss.sum(), x)

    def chunked_linear_cross_entropy(x, weight, target):
        return F.cross_entropy(F.linear(x, weight), target)

    def topk(x, k, softmax=False):
        values, indices = x.topk(k)
        return values.softmax(-1) if softmax else values, indices

    def apply_rotary_emb(x, cos, sin, interleaved=False):
        tokens = zip(x.unbind(1), cos, sin, strict=False)
        return torch.stack([rotated(*each, interleaved) for each in tokens], 1)


class FlashInfer:
    def rmsnorm(x, weight, eps=1e-6):
        return normed(x, eps) * weight

    def gemma_rmsnorm(x, weight, eps=1e-6):
        return normed(x, eps) * (1 + weight.float())

    def fused_add_rmsnorm(x, residual, weight, eps=1e-6):
        total = x.float() + residual
        return normed(total, eps) * weight, total

    def rmsnorm_quant(out, x, weight, scale, eps=1e-6):
        return normed(x, eps) * weight / scale

    def layernorm(x, gamma, beta, eps=1e-6):
        return F.layer_norm(x, gamma.shape, gamma, beta, eps)

    def silu_and_mul(x):
        gate, up = x.chunk(2, -1)
        return F.silu(gate) * up

    def gelu_and_mul(x):
        gate, up = x.chunk(2, -1)
        return F.gelu(gate) * up

    def gelu_tanh_and_mul(x):
        gate, up = x.chunk(2, -1)
        return F.gelu(gate, approximate="tanh") * up

    def sampling_from_logits(logits, *, seed=None, offset=None):
        return logits.softmax(-1)

    def sampling_from_probs(probs):
        return probs

    def top_k_renorm_probs(probs, top_k):
        return filtered(probs, top_k=top_k)

    def top_p_renorm_probs(probs, top_p):
        return filtered(probs, top_p=top_p)

    top_k_sampling_from_probs = top_k_renorm_probs
    top_p_sampling_from_probs = top_p_renorm_probs

    def min_p_sampling_from_probs(probs, min_p):
        return F.normalize(probs * (probs >= min_p * probs.amax(-1, keepdim=True)), 1, -1)

    def top_k_top_p_sampling_from_probs(probs, top_k, top_p, *, filter_apply_order="top_k_first"):
        if filter_apply_order == "joint":
            return filtered(probs, top_k, top_p)
        return filtered(filtered(probs, top_k=top_k), top_p=top_p)

    def top_k_top_p_sampling_from_logits(logits, top_k, top_p):
        return FlashInfer.top_k_top_p_sampling_from_probs(logits.softmax(-1), top_k, top_p)

    def softmax(logits, temperature):
        return (logits / temperature).softmax(-1)

    def top_k(x, k, sorted=False):
        return x.topk(k, sorted=sorted)

    def chain_speculative_sampling(draft_probs, draft_tokens, target_probs):
        """The tokens and the emitted count, for probabilities that are all 0 or 1."""
        tokens = target_probs.argmax(-1)
        emitted = (tokens[:, :-1] == draft_tokens).cumprod(-1).sum(-1)
        step = torch.arange(tokens.shape[1], device=tokens.device)
        return tokens.masked_fill(step > emitted[:, None], -1), emitted

    def fused_topk_deepseek(scores, bias, n_group, topk_group, topk, factor, values, indices):
        biased = (scores.sigmoid() + bias).unflatten(-1, (n_group, -1))
        of_groups = biased.topk(2).values.sum(-1)
        is_out = of_groups < of_groups.topk(topk_group).values[:, -1:]
        indices = biased.masked_fill(is_out[..., None], -math.inf).flatten(1).topk(topk).indices
        return F.normalize(scores.sigmoid().gather(-1, indices), 1, -1) * factor, indices

    def merge_state(v_a, s_a, v_b, s_b):
        a, b = s_a.exp2()[..., None], s_b.exp2()[..., None]
        return (a * v_a + b * v_b) / (a + b), (a + b).log2().squeeze(-1)


PEERS = {each.__name__: each for each in (Liger, QuACK, FlashInfer)}
