"""Every causal language model of transformers keeps its loss and gradients.

A seeded sample runs, unless ROWJIT_TEST_EVERY_MODEL=1.
"""

import os
import random

import pytest

from every_model import MODEL_TYPES, assert_patch_keeps, build

RUNS_ALL = os.environ.get("ROWJIT_TEST_EVERY_MODEL") == "1"
# Between them: a partial and a paired rotation, packed and clamped gates, experts with a bias, a
# gated norm, scaled logits, and a loss that needs its logits.
VARIED = ["phi3", "cohere", "gpt_oss", "qwen3_moe", "qwen3_next", "granite", "inkling_text"]
SAMPLE = sorted({*VARIED, *random.Random(0).sample(MODEL_TYPES, 6)})


def patched_kinds(model_type):
    try:
        built = build(model_type)
    except Exception as error:
        assert model_type not in VARIED
        return error
    report, warned = assert_patch_keeps(*built, keep_logits=True)
    # It splits its heads within a step that looks row-wise until the real shapes come.
    assert warned == [] or model_type == "diffllama"
    _, more = assert_patch_keeps(*built, keep_logits=False)
    assert all("has to form the logits" in each for each in set(more) - set(warned))
    return set(report.values())


@pytest.mark.parametrize("model_type", SAMPLE)
def test_a_sample(model_type):
    kinds = patched_kinds(model_type)
    if isinstance(kinds, Exception):
        pytest.skip(f"transformers does not run it tiny: {kinds!r:.100}")
    assert any("norm" in each for each in kinds)


@pytest.mark.skipif(not RUNS_ALL, reason="needs ROWJIT_TEST_EVERY_MODEL=1")
def test_all():
    found = [kinds for each in MODEL_TYPES if isinstance(kinds := patched_kinds(each), set)]
    assert sum(any("norm" in each for each in kinds) for kinds in found) >= 140
    assert sum("gate" in kinds for kinds in found) >= 75
