"""Language models that are small enough for the interpreter."""

import torch
import transformers

from support import DEVICE


def tiny_model(model_type, auto_class=transformers.AutoModelForCausalLM, **options):
    sizes = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    if model_type == "gpt2":
        sizes |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    else:
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 32}
    if model_type == "gemma2":
        sizes["final_logit_softcapping"] = 0.5
    config = transformers.AutoConfig.for_model(
        model_type, bos_token_id=1, eos_token_id=2, **sizes | options
    )
    model = auto_class.from_config(config, attn_implementation="eager").to(DEVICE).train()
    for parameter in model.parameters():
        if parameter.dim() == 1:
            torch.nn.init.normal_(parameter)
    return model


def batch():
    tokens = torch.randint(3, 96, (2, 7), device=DEVICE)
    labels = tokens.clone()
    labels[0, :3] = -100
    return {"input_ids": tokens, "labels": labels}
