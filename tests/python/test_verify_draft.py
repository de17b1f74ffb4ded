"""verify_draft."""

import pytest
import torch

import rowjit.torch as rj
from draws import assert_drawn_from
from support import DEVICE, HAS_GPU, tensor

STEPS = 2


def one_hot(tokens, cols=5):
    return torch.nn.functional.one_hot(tensor(tokens), cols).float()


@pytest.mark.parametrize("is_certain", [False, True])
@pytest.mark.parametrize("cols", [6, 700, 32001] if HAS_GPU else [6])
def test_the_tokens_follow_the_target(cols, is_certain):
    batch = 400_000 if HAS_GPU else 5000
    logits = torch.randn(STEPS + 1, cols, device=DEVICE)
    # The likeliest token is accepted often enough for the later steps to be seen.
    logits[:, 3] = logits.logsumexp(-1) - 0.5
    target = logits.double().softmax(-1)
    draft = (logits[:-1] + torch.randn_like(logits[:-1])).softmax(-1)
    proposed = torch.multinomial(draft, batch, replacement=True).T
    if is_certain:
        proposed = torch.full_like(proposed, 3)
    tokens, accepted = rj.verify_draft(
        target.float().expand(batch, -1, -1),
        proposed,
        None if is_certain else draft.expand(batch, -1, -1),
        seed=5,
        offset=torch.arange(batch, device=DEVICE),
    )
    for step in range(STEPS + 1):
        assert_drawn_from(tokens[accepted >= step, step], target[step])
        assert (tokens[accepted < step, step] == -1).all()
    is_accepted = torch.arange(STEPS, device=DEVICE) < accepted[:, None]
    assert torch.equal(tokens[:, :-1] == proposed, is_accepted)


def test_the_draft_may_share_its_seed():
    count, target, draft = 4000, tensor([0.5, 0.3, 0.2]), tensor([0.2, 0.2, 0.6])
    seed = torch.arange(count, device=DEVICE)
    proposed = rj.sample(draft.log().expand(count, 3), seed=seed)[:, None]
    both = target.expand(count, 2, 3), proposed, draft.expand(count, 1, 3)
    assert_drawn_from(rj.verify_draft(*both, seed=seed).tokens[:, 0], target.double())


def test_a_certain_target_accepts_just_its_own_tokens():
    target = one_hot([[1, 2, 3]] * 5)
    proposed = tensor([[1, 2], [1, 4], [0, 2], [1, -1], [-1, 2]]).int()
    tokens, accepted = rj.verify_draft(target, proposed)
    assert tokens.tolist() == [[1, 2, 3], [1, 2, -1], [1, -1, -1], [1, 2, -1], [1, -1, -1]]
    assert accepted.tolist() == [2, 1, 0, 1, 0]


def test_a_draft_that_equals_the_target_is_accepted():
    target = torch.randn(4, STEPS + 1, 300, device=DEVICE).softmax(-1)
    proposed = torch.randint(300, (4, STEPS), device=DEVICE)
    tokens, accepted = rj.verify_draft(target, proposed, target[:, :-1])
    assert accepted.tolist() == [STEPS] * 4
    assert torch.equal(tokens[:, :-1], proposed)


def test_after_a_short_draft_the_token_is_the_targets():
    # The draft's row there is padding, and must not be subtracted.
    target = tensor([0.5, 0.5, 0.0]).expand(100, 2, 3)
    draft = tensor([1.0, 0.0, 0.0]).expand(100, 1, 3)
    tokens, _ = rj.verify_draft(target, tensor([-1]).expand(100, 1), draft)
    assert set(tokens[:, 0].tolist()) == {0, 1}


def test_a_sequence_does_not_depend_on_the_batch():
    cols = 50257 if HAS_GPU else 300
    target, draft = torch.randn(2, 20, STEPS + 1, cols, device=DEVICE).softmax(-1)
    arguments = (target, torch.randint(cols, (20, STEPS), device=DEVICE), draft[:, :-1])
    together = rj.verify_draft(*arguments, seed=torch.arange(20, device=DEVICE), offset=9)
    alone = rj.verify_draft(*(each[13:14] for each in arguments), seed=13, offset=9)
    assert torch.equal(alone.tokens, together.tokens[13:14])


def test_the_target_needs_one_more_step_than_the_draft():
    with pytest.raises(ValueError, match="verify_draft: .*target"):
        rj.verify_draft(one_hot([[1, 2]]), tensor([[1, 2]]))
