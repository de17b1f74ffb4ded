"""What is compiled: plain PyTorch, in bfloat16, that knows nothing of rowjit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Sizes(NamedTuple):
    layers: int
    rows: int = 4096
    classes: int = 128256
    width: int = 1024
    tokens: int = 1024


class Case(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Tensor, ...]
    trained: list[Tensor]


def focal_loss(logits: Tensor, target: Tensor) -> Tensor:
    logprob = logits.float().log_softmax(-1).gather(-1, target.unsqueeze(-1)).squeeze(-1)
    return (-((1 - logprob.exp()) ** 2) * logprob).mean()


def distillation_loss(logits: Tensor, teacher: Tensor) -> Tensor:
    student, wanted = (F.log_softmax(each.float() / 2, -1) for each in (logits, teacher))
    return 4 * F.kl_div(student, wanted, reduction="batchmean", log_target=True)


def logprob_and_entropy(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    logprobs = (logits.float() / 0.7).log_softmax(-1)
    entropy = -(logprobs.exp() * logprobs).sum(-1)
    return logprobs.gather(-1, target.unsqueeze(-1)).squeeze(-1), entropy


def cross_entropy_with_z_loss(logits: Tensor, target: Tensor) -> Tensor:
    wide = logits.float()
    return F.cross_entropy(wide, target) + 1e-4 * wide.logsumexp(-1).square().mean()


def masked_softmax(logits: Tensor, banned: Tensor) -> Tensor:
    scaled = (logits.float() / 0.7).masked_fill(banned, float("-inf"))
    return scaled.softmax(-1).to(logits.dtype)


class Attention(nn.Module):
    def __init__(self, width: int, is_causal: bool) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.heads, self.is_causal = max(width // 64, 1), is_causal

    def forward(self, x: Tensor) -> Any:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.is_causal)
        return self.out(mixed.transpose(1, 2).flatten(2))


def _mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class Block(nn.Module):
    def __init__(self, width: int, norm: Callable[[int], nn.Module], is_causal: bool) -> None:
        super().__init__()
        self.attention = nn.Sequential(norm(width), Attention(width, is_causal))
        self.mlp = nn.Sequential(norm(width), _mlp(width))

    def forward(self, x: Tensor) -> Any:
        x = x + self.attention(x)
        return x + self.mlp(x)


class LanguageModel(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        blocks = (Block(sizes.width, nn.RMSNorm, is_causal=True) for _ in range(sizes.layers))
        self.body = nn.Sequential(
            nn.Embedding(sizes.classes, sizes.width), *blocks, nn.RMSNorm(sizes.width)
        )
        self.head = nn.Linear(sizes.width, sizes.classes, bias=False)

    def forward(self, text: Tensor) -> Tensor:
        logits = self.head(self.body(text[:, :-1])).float()
        return F.cross_entropy(logits.view(-1, logits.size(-1)), text[:, 1:].reshape(-1))


class VisionTransformer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.patches = nn.Linear(3 * 16 * 16, sizes.width)
        blocks = (Block(sizes.width, nn.LayerNorm, is_causal=False) for _ in range(sizes.layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(sizes.width))
        self.head = nn.Linear(sizes.width, 1000)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        patches = images.unfold(2, 16, 16).unfold(3, 16, 16).permute(0, 2, 3, 1, 4, 5)
        features = self.body(self.patches(patches.flatten(3).flatten(1, 2))).mean(1)
        return F.cross_entropy(self.head(features).float(), labels)


class DiffusionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.mlp = Attention(width, is_causal=False), _mlp(width)
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        halves = self.modulation(condition).unsqueeze(1).chunk(2, -1)
        for part, half in zip((self.attention, self.mlp), halves, strict=True):
            shift, scale, gate = half.chunk(3, -1)
            x = x + gate * part(F.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift)
        return x


FUNCTIONS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        focal_loss,
        distillation_loss,
        logprob_and_entropy,
        cross_entropy_with_z_loss,
        masked_softmax,
    )
}
MODELS = ("language_model", "vision_transformer", "diffusion_block")


def _randn(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def make_case(name: str, sizes: Sizes) -> Case:
    """On the default device."""
    if name in FUNCTIONS:
        logits = _randn(sizes.rows, sizes.classes).requires_grad_()
        if name == "distillation_loss":
            other = _randn(sizes.rows, sizes.classes)
        elif name == "masked_softmax":
            other = torch.rand(sizes.classes) < 0.1
        else:
            other = torch.randint(sizes.classes, (sizes.rows,))
        return Case(FUNCTIONS[name], (logits, other), [logits])

    batch = sizes.rows // sizes.tokens
    model: nn.Module
    arguments: tuple[Tensor, ...]
    if name == "language_model":
        model = LanguageModel(sizes)
        arguments = (torch.randint(sizes.classes, (batch, sizes.tokens + 1)),)
    elif name == "vision_transformer":
        model, side = VisionTransformer(sizes), min(224, 4 * sizes.tokens)
        arguments = _randn(32 * batch, 3, side, side), torch.randint(1000, (32 * batch,))
    else:
        model = DiffusionBlock(sizes.width)
        arguments = _randn(8 * batch, sizes.tokens, sizes.width), _randn(8 * batch, sizes.width)
    return Case(model.bfloat16(), arguments, [*model.parameters()])
