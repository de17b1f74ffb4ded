import copy
import functools
import inspect
import pickle

import pytest
import torch
import transformers

import rowjit.torch as rj
from models import batch, tiny_model
from rowjit.torch import _causal_lm, _patch
from support import DEVICE, OperatorCalls, assert_near, randn

MODEL_TYPES = ["llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "gpt2"]


@pytest.mark.parametrize("keep_logits", [True, False])
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_same_loss_and_gradients(model_type, keep_logits):
    original, inputs = tiny_model(model_type), batch()
    patched = copy.deepcopy(original)
    rj.patch(patched, keep_logits=keep_logits)
    expected, got = original(**inputs), patched(**inputs)
    expected.loss.backward()
    got.loss.backward()

    assert_near(got.loss, expected.loss)
    assert (got.logits is not None) == keep_logits
    assert list(patched.state_dict()) == list(original.state_dict())
    gradients = [
        torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
        for model in (patched, original)
    ]
    assert_near(*gradients, 1e-3)


@pytest.mark.parametrize("weight_dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("model_type", MODEL_TYPES[:-1])
def test_each_norm_keeps_its_rounding(model_type, weight_dtype):
    model, x = tiny_model(model_type).to(weight_dtype), randn(32, 64, dtype=torch.bfloat16)
    expected = model.model.norm(x)
    rj.patch(model)
    got = model.model.norm(x)
    assert got.dtype == expected.dtype
    assert (got != expected).float().mean() < 0.01


def test_report_names_each_change_once():
    model = tiny_model("llama")
    report = rj.patch(model)
    assert report == {
        "loss_function": "cross_entropy",
        "model.layers.0": "norm, residual add + norm",
        "model.layers.0.self_attn": "rotary",
        "model.layers.0.mlp": "gate",
        "model.layers.0.input_layernorm": "norm",
        "model.layers.0.post_attention_layernorm": "norm",
        "model.norm": "norm",
    }
    assert report.left == {}
    assert rj.patch(model, keep_logits=False) == {"forward": "linear_cross_entropy"}
    assert rj.patch(model, keep_logits=False) == {}


@pytest.mark.parametrize("keep_logits", [True, False])
def test_gradient_accumulation_divides_by_the_given_count(keep_logits):
    model, inputs = tiny_model("llama"), {**batch(), "num_items_in_batch": torch.tensor(40)}
    expected = model(**inputs).loss
    rj.patch(model, keep_logits=keep_logits)
    assert_near(model(**inputs).loss, expected)


def test_evaluation_and_generation_still_get_logits():
    model, inputs = tiny_model("llama").eval(), batch()
    signature, logits = inspect.signature(model.forward), model(**inputs).logits
    rj.patch(model, keep_logits=False)
    assert inspect.signature(model.forward) == signature
    assert_near(model(**inputs).logits, logits)
    options = {"min_new_tokens": 2, "max_new_tokens": 2}
    assert model.generate(inputs["input_ids"], **options).shape == (2, 9)


def test_a_copy_trains_its_own_parameters():
    model = tiny_model("llama")
    rj.patch(model, keep_logits=False)
    twin = copy.deepcopy(model)
    twin(**batch()).loss.backward()
    assert all(parameter.grad is not None for parameter in twin.parameters())
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("keep_logits", [True, False])
def test_patched_model_compiles_whole(keep_logits):
    model, inputs = tiny_model("llama"), {**batch(), "use_cache": False}
    rj.patch(model, keep_logits=keep_logits)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    got, expected = compiled(**inputs), model(**inputs)
    assert_near(got.loss, expected.loss)
    assert (got.logits is not None) == keep_logits
    weights = [model.lm_head.weight, model.model.norm.weight]
    gradients = (torch.autograd.grad(each.loss, weights) for each in (got, expected))
    for pair in zip(*gradients, strict=True):
        assert_near(*pair, 1e-4)


def test_model_without_a_head_has_no_loss_to_swap():
    model = tiny_model("gpt2", transformers.AutoModel)
    with pytest.raises(ValueError, match="needs a language model"):
        rj.patch(model, keep_logits=False)
    assert set(rj.patch(model)) == {"h.0", "h.0.ln_1", "h.0.ln_2", "h.0.mlp.act", "ln_f"}


def test_evaluation_can_do_without_logits():
    model, inputs = tiny_model("gemma2").eval(), batch()
    expected = model(**inputs)
    with pytest.raises(ValueError, match="needs keep_logits=False"):
        rj.patch(model, keep_eval_logits=False)
    rj.patch(model, keep_logits=False, keep_eval_logits=False)
    with torch.no_grad():
        got = model(**inputs)
        assert got.logits is None
        assert_near(got.loss, expected.loss)
        assert_near(model(inputs["input_ids"]).logits, expected.logits)


@pytest.mark.parametrize("model_type", ["qwen3", "gpt2", "mixtral"])
def test_generation_gives_the_same_tokens(model_type):
    model, tokens = tiny_model(model_type).eval(), batch()["input_ids"]
    options = {"min_new_tokens": 4, "max_new_tokens": 4, "do_sample": False}
    expected = model.generate(tokens, **options)
    rj.patch(model, keep_logits=False)
    with torch.inference_mode():
        assert torch.equal(model.generate(tokens, **options), expected)


def test_hidden_states_and_their_gradients():
    model, inputs = tiny_model("llama"), batch()

    def states_and_gradients():
        output = model(**inputs, output_hidden_states=True)
        return (*output.hidden_states, *torch.autograd.grad(output.loss, output.hidden_states))

    expected = states_and_gradients()
    rj.patch(model, keep_logits=False)
    for got, each in zip(states_and_gradients(), expected, strict=True):
        assert_near(got, each, 1e-4)


@pytest.mark.parametrize("keep_logits", [True, False])
def test_unpatch_leaves_nothing(keep_logits):
    model = tiny_model("gemma2")
    before = [(type(each), set(vars(each))) for each in model.modules()]
    report = rj.patch(model, keep_logits=keep_logits)
    rj.unpatch(model)
    assert [(type(each), set(vars(each))) for each in model.modules()] == before
    assert rj.patch(model, keep_logits=keep_logits) == report


def kept_elements(model, inputs):
    """Of the activations that autograd keeps, each counted once."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes() // 4
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = model.model(inputs["input_ids"]).last_hidden_state
    assert loss.requires_grad
    return sum(storages.values())


def test_without_logits_cheap_activations_are_dropped():
    model, inputs = tiny_model("llama"), batch()
    rj.patch(model)
    kept = kept_elements(model, inputs)
    rj.patch(model, keep_logits=False)
    # Two norms and the gate, for 14 tokens.
    assert kept - kept_elements(model, inputs) == 14 * (64 + 64 + 32)


@pytest.mark.parametrize("model_type", ["llama", "gemma3_text"])
def test_autocast_with_float32_weights(model_type):
    original, inputs = tiny_model(model_type), batch()
    patched = copy.deepcopy(original)
    rj.patch(patched, keep_logits=False)
    losses = []
    for model in (patched, original):
        with torch.autocast(DEVICE, torch.bfloat16):
            losses.append(model(**inputs).loss)
        losses[-1].backward()
    assert_near(*losses, 2e-3)
    for got, expected in zip(patched.parameters(), original.parameters(), strict=True):
        assert (got.grad - expected.grad).norm() < 0.03 * expected.grad.norm()


@pytest.mark.parametrize(("model_type", "style"), [("llama", "Llama"), ("gemma2", "Gemma")])
def test_a_model_that_was_saved_with_release_0_2_opens(model_type, style):
    original, inputs = tiny_model(model_type), batch()
    # These are the steps of that release's `patch`, and its names.
    model = copy.deepcopy(original)
    model.loss_function = _causal_lm.causal_lm_loss
    forward = functools.partial(_causal_lm.forward_without_logits, model, model.forward)
    model.forward = functools.update_wrapper(forward, model.forward)
    for module in model.modules():
        if type(module).__name__.endswith("RMSNorm"):
            module.__class__ = getattr(_patch, f"{style}StyleRMSNorm")
    stored = pickle.dumps(model, protocol=2)
    for module, name in [("_patch", style), ("_causal_lm", "forward_without_logits")]:
        assert f"._saved_by_0_2\n{name}".encode() in stored
        stored = stored.replace(f"._saved_by_0_2\n{name}".encode(), f".{module}\n{name}".encode())

    opened = pickle.loads(stored)
    assert opened.state_dict().keys() == original.state_dict().keys()
    got = opened(**inputs)
    assert got.logits is None
    assert_near(got.loss, original(**inputs).loss)
    rj.unpatch(opened)
    assert_near(opened(**inputs).logits, original(**inputs).logits)


def test_any_batch_and_a_single_token_take_the_same_kernels():
    """So a manifest that was recorded with one batch serves the others."""

    def operators(shape):
        model = tiny_model("qwen3", num_key_value_heads=2, rms_norm_eps=1e-5)
        # Models that are alike would share their traces.
        for index, module in enumerate(model.modules()):
            module.marker = f"{shape}{index}"
        rj.patch(model)
        tokens = torch.randint(96, shape, device=DEVICE)
        with OperatorCalls() as seen:
            model.model(tokens).last_hidden_state.sum().backward()
        return {each.operator for each in seen.calls}

    assert operators((3, 5)) == operators((1, 5)) == operators((2, 1)) == operators((1, 1))
