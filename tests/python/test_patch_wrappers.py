"""A patched model gives the unpatched loss and gradients, whatever else is done to it."""

import contextlib
import copy
import io
import warnings

import accelerate
import peft
import pytest
import torch
import transformers
from torch import nn
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama import modeling_llama

import rowjit.torch as rj
from models import batch, tiny_model
from support import DEVICE, HAS_GPU, assert_near


def gradients(model):
    return torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


def assert_trains_alike(change, order, model_type="llama", warning=None, **extra):
    """`change` returns the model to call. Without a warning, the logits must have been dropped."""
    original, inputs = tiny_model(model_type), {**batch(), **extra}
    patched = copy.deepcopy(original)
    torch.manual_seed(1)
    original = change(original)
    expected = original(**inputs)
    with pytest.warns(UserWarning, match=warning) if warning else no_warning():
        if order == "patch first":
            rj.patch(patched, keep_logits=False)
        torch.manual_seed(1)
        patched = change(patched)
        if order == "patch last":
            rj.patch(patched, keep_logits=False)
        got = patched(**inputs)
    assert warning or got.logits is None
    assert_near(got.loss, expected.loss)
    expected.loss.backward()
    got.loss.backward()
    assert_near(gradients(patched), gradients(original), 1e-3)


@contextlib.contextmanager
def no_warning():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "rowjit")
        yield


def in_place(change):
    def changed(model):
        change(model)
        return model

    return changed


def lora(*modules):
    def wrap(model):
        config = peft.LoraConfig(target_modules=modules, init_lora_weights=False)
        return peft.get_peft_model(model, config)

    return wrap


def prepared_and_unwrapped(model):
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=not HAS_GPU)
    return accelerator.unwrap_model(accelerator.prepare(model), keep_fp32_wrapper=False)


def reloaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def replica_with_another_head(model):
    """As DataParallel makes one: it shares the attributes, and has modules of its own."""
    replica = model._replicate_for_data_parallel()
    replica.lm_head = nn.Linear(64, 96, device=DEVICE)
    return replica


def own_loss(model):
    model.loss_function = lambda logits, labels, *args, **kwargs: logits.square().mean()


def penalize(module, inputs, output):
    if output.logits is not None:
        output.loss = output.loss + output.logits.square().mean()
    return output


def penalizing_forward(model):
    forward = model.forward
    model.forward = lambda **inputs: penalize(model, inputs, forward(**inputs))


def penalizing_subclass(model):
    class Penalized(type(model)):
        def forward(self, **inputs):
            return penalize(self, inputs, super().forward(**inputs))

    model.__class__ = Penalized


class DoublingCall(nn.Linear):
    def __call__(self, x):
        return super().__call__(x) * 2


def doubled_forward(module):
    forward = module.forward
    module.forward = lambda x: forward(x) * 2


each_order = pytest.mark.parametrize("order", ["patch first", "patch last"])


@each_order
@pytest.mark.parametrize(
    "change",
    [
        lora("q_proj", "down_proj"),
        prepared_and_unwrapped,
        reloaded,
        replica_with_another_head,
        in_place(lambda model: model.gradient_checkpointing_enable()),
        in_place(lambda model: model.gradient_checkpointing_enable({"use_reentrant": True})),
        in_place(lambda model: setattr(model.model.norm, "variance_epsilon", 0.5)),
        in_place(lambda model: setattr(model.model.layers[0].mlp, "act_fn", nn.Tanh())),
        in_place(lambda model: model.model.norm.register_forward_hook(lambda m, x, y: y * 2)),
        in_place(lambda model: model.resize_token_embeddings(100, mean_resizing=False)),
    ],
)
def test_what_leaves_the_logits_unneeded(change, order):
    assert_trains_alike(change, order)


@each_order
@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lora("lm_head"), "does not run the forward of nn.Linear"),
        (in_place(lambda model: doubled_forward(model.lm_head)), "does not run the forward"),
        (in_place(lambda m: m.lm_head.register_forward_hook(lambda m, x, y: y * 2)), "has hooks"),
        (in_place(lambda m: m.lm_head.register_forward_pre_hook(lambda m, x: x[0] * 2)), "hooks"),
        (in_place(lambda m: nn.utils.parametrizations.weight_norm(m.lm_head)), "parametrized"),
        (in_place(lambda m: setattr(m.lm_head, "__class__", DoublingCall)), "__call__ of its own"),
        (in_place(lambda model: model.register_forward_hook(penalize)), "the model has hooks"),
        (in_place(penalizing_forward), "wrapped or overridden|left forward alone"),
        (in_place(penalizing_subclass), "wrapped or overridden|left forward alone"),
        (in_place(own_loss), "loss function of its own|not the causal loss"),
    ],
)
def test_what_needs_the_logits(change, warning, model_type, order):
    assert_trains_alike(change, order, model_type, warning)


def test_a_head_whose_weight_is_a_subclass_does_its_own_projection():
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **(kwargs or {}))
            return result * 2 if func is nn.functional.linear else result

    def change(model):
        weight = model.lm_head.weight.detach().clone()
        del model.lm_head.weight
        model.lm_head.weight = weight.as_subclass(Doubling)
        return model

    assert_trains_alike(change, "patch last", "gemma2", "is a tensor subclass")


def test_a_function_mode_sees_the_projection():
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            return result * 2 if func is nn.functional.linear else result

    with Doubling():
        assert_trains_alike(lambda model: model, "patch last", warning="TorchFunctionMode")


def test_a_loss_whose_core_was_replaced_is_left(monkeypatch):
    core = "transformers.loss.loss_utils.fixed_cross_entropy"
    monkeypatch.setattr(core, lambda logits, *args, **kwargs: logits.square().mean())
    assert_trains_alike(lambda model: model, "patch last", warning="causal loss|loss function")


class LlamaRMSNorm(modeling_llama.LlamaRMSNorm):
    def forward(self, hidden_states):
        return super().forward(hidden_states) / 2


class Uncentered(GemmaRMSNorm):
    def _norm(self, x):
        return x


@pytest.mark.parametrize(("model_type", "norm"), [("llama", LlamaRMSNorm), ("gemma", Uncentered)])
def test_a_norm_with_code_of_its_own_keeps_that(model_type, norm):
    on_model = in_place(lambda model: setattr(model.model.norm, "__class__", norm))
    assert_trains_alike(on_model, "patch last", model_type)


def test_a_norm_whose_forward_was_wrapped_is_left():
    on_model = in_place(lambda model: doubled_forward(model.model.norm))
    assert_trains_alike(on_model, "patch last", warning="left model.norm alone")


def test_norms_of_a_class_that_was_changed_keep_that(monkeypatch):
    monkeypatch.setattr(modeling_llama.LlamaRMSNorm, "forward", lambda self, x: x * self.weight)
    assert_trains_alike(lambda model: model, "patch last")


@each_order
@pytest.mark.parametrize(
    "part",
    ["post_attention_layernorm", "mlp.act_fn", "mlp.up_proj", "mlp.down_proj", "self_attn.q_norm"],
)
@pytest.mark.parametrize("change", ["hook", "pre-hook", "backward hook"])
def test_hooks_within_a_layer_run(part, change, order):
    def hook(model):
        module = model.model.layers[0].get_submodule(part)
        if change == "hook":
            module.register_forward_hook(lambda m, x, y: y * 2)
        elif change == "pre-hook":
            module.register_forward_pre_hook(lambda m, x: x[0] + 1)
        else:
            module.register_full_backward_hook(lambda m, dx, dy: (dx[0] * 2,))

    assert_trains_alike(in_place(hook), order, "qwen3")


def test_only_a_cap_that_the_model_applies_counts():
    change = in_place(lambda model: setattr(model.config, "final_logit_softcapping", 0.1))
    assert_trains_alike(change, "patch last")


@each_order
def test_a_head_that_is_offloaded(order, tmp_path):
    model, inputs = tiny_model("llama"), batch()
    expected = model(**inputs).loss
    if order == "patch first":
        rj.patch(model, keep_logits=False)
    places = {"model": 0 if HAS_GPU else "cpu", "lm_head": "disk"}
    accelerate.dispatch_model(model, places, offload_dir=tmp_path)
    assert model.lm_head.weight.is_meta
    with no_warning():
        rj.patch(model, keep_logits=False)
        got = model(**inputs)
    assert got.logits is None
    assert_near(got.loss, expected)


def test_a_batch_with_no_labels_has_gradients_of_zero():
    model, inputs = tiny_model("llama"), batch()
    rj.patch(model, keep_logits=False)
    inputs["labels"].fill_(-100)
    model(**inputs, num_items_in_batch=0).loss.backward()
    assert not gradients(model).any()


def test_the_report_names_parts_within_wrappers():
    changes = rj.patch(lora("q_proj")(tiny_model("llama")))
    assert changes["base_model.model.loss_function"] == "cross_entropy"


def test_modules_keep_their_classes_and_other_models_their_code(tmp_path):
    model, other, inputs = tiny_model("llama"), tiny_model("llama"), batch()
    rj.patch(model, keep_logits=False)
    assert isinstance(model, transformers.LlamaForCausalLM)
    assert isinstance(model.model.norm, modeling_llama.LlamaRMSNorm)
    assert other(**inputs).logits is not None
    assert len(model(**inputs, output_hidden_states=True).hidden_states) == 2
    assert len(model(**inputs, return_dict=False, use_cache=False)) == 1
    model.save_pretrained(tmp_path)
    assert transformers.AutoConfig.from_pretrained(tmp_path).architectures == ["LlamaForCausalLM"]


def test_trainer_logs_the_unpatched_loss(tmp_path):
    original = tiny_model("llama")
    patched = copy.deepcopy(original)
    rj.patch(patched, keep_logits=False)
    data = [{name: each[0].cpu() for name, each in batch().items()} for _ in range(8)]

    def loss_of(model):
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
        arguments = transformers.TrainingArguments(
            str(tmp_path), max_steps=2, save_strategy="no", report_to=[], **options
        )
        return transformers.Trainer(model, arguments, train_dataset=data).train().training_loss

    with no_warning():
        assert loss_of(patched) == pytest.approx(loss_of(original), rel=1e-4)
