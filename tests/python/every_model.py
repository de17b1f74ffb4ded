"""Every causal language model of transformers, as small as it can be built."""

import copy
import dataclasses
import warnings

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import rowjit.torch as rj
from support import DEVICE, assert_near

MODEL_TYPES = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
_MOST_PARAMETERS = 15_000_000

_SIZES = {
    96: "vocab_size vocab_size_per_layer_input n_positions max_position_embeddings",
    64: "hidden_size d_model n_embd embed_dim emb_dim embedding_size word_embed_proj_dim lru_width "
    "input_embedding_size output_embedding_size attention_hidden_size mamba_d_ssm",
    48: "intermediate_size moe_intermediate_size ffn_dim n_inner d_ff dff d_inner ffn_hidden_size "
    "decoder_ffn_dim encoder_ffn_dim shared_intermediate_size shared_expert_intermediate_size "
    "intermediate_size_mlp expert_ffn_hidden_size moe_shared_expert_intermediate_size dim_ff "
    "dense_intermediate_size feed_forward_size block_ff_dim expert_intermediate_size",
    32: "head_dim global_head_dim d_head dim_head kv_channels qk_head_dim index_head_dim",
    16: "q_lora_rank kv_lora_rank qk_rope_head_dim qk_nope_head_dim v_head_dim rotary_dim "
    "linear_key_head_dim linear_value_head_dim mamba_d_state state_size ssm_state_size "
    "hidden_size_per_layer_input mamba_chunk_size chunk_size o_lora_rank laurel_rank",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts index_topk",
    2: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers depth "
    "num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads "
    "num_key_value_heads num_experts_per_tok moe_topk moe_k top_k_experts linear_num_key_heads "
    "linear_num_value_heads index_n_heads o_groups",
    1: "n_group topk_group first_k_dense_replace num_dense_layers mamba_n_groups n_groups",
    0: "num_kv_shared_layers",
}
_SIZE_OF = {name: size for size, names in _SIZES.items() for name in names.split()}
_NEEDED = ("head_dim", "num_key_value_heads")
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 32, "mamba_d_ssm": 128}
_LATENT = {"head_dim": 16}
_SPECIAL = {
    "bamba": {**_MAMBA, "attn_layer_indices": [1]},
    "falcon_h1": _MAMBA,
    "granitemoehybrid": {**_MAMBA, "layer_types": ["mamba", "attention"]},
    "mamba2": {"num_heads": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 48},
    },
    "dots1": {"n_shared_experts": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mimo_v2_flash": {"num_attention_heads": 4},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"], "local_attn_chunk_length": 6},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 8},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"]},
    "zaya": {"num_experts_per_tok": 1},
    # At its default of 1, PyTorch's own float32 gradients are up to 8e-3 off those in float64.
    "cpmant": {"init_std": 0.02},
    "codegen": {"n_head": 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
}


def _shrunk(config_class):
    """Options for a configuration, and for each that it holds."""
    defaults = {each.name: each.default for each in dataclasses.fields(config_class)}
    options = {}
    for name, value in defaults.items():
        if name == "head_dim" and value is None and "qk_rope_head_dim" in defaults:
            continue
        if name in _SIZE_OF and (value is not None or "expert" in name or name in _NEEDED):
            options[name] = _SIZE_OF[name]
        elif name.endswith(("token_id", "token_index")) and isinstance(value, (int, list)):
            options[name] = 1 if name.startswith(("pad", "bos", "eos")) else 2
        elif "drop" in name and isinstance(value, float):
            options[name] = 0.0
        elif name == "is_decoder":
            options[name] = True
    if "qk_rope_head_dim" in options and "head_dim" in options:
        options |= _LATENT
    for name, inner in config_class.sub_configs.items():
        if inner is transformers.AutoConfig:
            inner = type(getattr(config_class(), name))
        if dataclasses.is_dataclass(inner) and name not in _SPECIAL.get(
            config_class.model_type, ()
        ):
            options[name] = _shrunk(inner)
    return options | _SPECIAL.get(config_class.model_type, {})


def inputs():
    tokens = torch.randint(5, 96, (2, 6), device=DEVICE)
    return {"input_ids": tokens, "labels": tokens.clone(), "use_cache": False}


def gradients_of(model, given):
    torch.manual_seed(0)
    model.zero_grad()
    loss = model(**copy.deepcopy(given)).loss
    loss.backward()
    return loss, {name: each.grad for name, each in model.named_parameters()}


def build(model_type):
    """The model, inputs, and what it gives for them. It raises if transformers cannot do that."""
    config_class = transformers.CONFIG_MAPPING[model_type]
    config = config_class(**_shrunk(config_class))
    model_class = getattr(transformers, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type])
    if model_class.config_class is not config_class:
        config = config.get_text_config()
    with torch.device("meta"):
        count = sum(each.numel() for each in model_class(copy.deepcopy(config)).parameters())
    if count > _MOST_PARAMETERS:
        raise ValueError(f"it still has {count} parameters")
    model, given = model_class(config).to(DEVICE).train(), inputs()
    # Weights of 1 and biases of 0 would hide a mistake, and small matrices would hide a gate.
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1
    loss, gradients = gradients_of(model, given)
    if not loss.isfinite():
        raise ValueError("its loss is not finite")
    return model, given, (loss, gradients)


def assert_patch_keeps(model, given, expected, keep_logits):
    """Returns the report, and the warnings of the call."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = rj.patch(model, keep_logits=keep_logits)
        caught.clear()
        loss, gradients = gradients_of(model, given)
    assert_near(loss, expected[0])
    present = [name for name, each in expected[1].items() if each is not None]
    assert present == [name for name, each in gradients.items() if each is not None]
    flat = (
        torch.cat([each[name].flatten() for name in present]) for each in (gradients, expected[1])
    )
    assert_near(*flat, 2e-3)
    return report, [str(each.message) for each in caught if "rowjit" in str(each.message)]
