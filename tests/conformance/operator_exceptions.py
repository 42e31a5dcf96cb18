"""The differences from eager that `operator_suite.py` accepts, and why."""

_FLASH = "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"

# Each reason, with patterns for NAME/DTYPE/FORM/INPUTS/ASPECT. A pattern fails for each operator
# or module that it names and that has no such mismatch.
EXCEPTIONS = {
    "eager's gelu(inf) is NaN for a contiguous tensor, and otherwise infinite, as ours is": """
        nn.functional.gelu/*/*/infinities/nonfinite nn.GELU/*/*/infinities/nonfinite
    """,
    "whether a mean over an infinity is NaN depends on the order and method of summing": """
        var_mean/*/*/infinities/nonfinite native_group_norm/*/*/infinities/nonfinite
        native_layer_norm/*/*/infinities/nonfinite nn.functional.group_norm/*/*/infinities/nonfinite
    """,
    "at a NaN, eager's gradient depends on the layout: its vector and scalar loops disagree": """
        nn.functional.elu/*/noncontiguous-backward/nans/gradients
        nn.functional.hardswish/*/noncontiguous-backward/nans/gradients
        nn.functional.hardtanh/*/noncontiguous-backward/nans/gradients
        nn.functional.relu6/*/noncontiguous-backward/nans/gradients
        nn.ELU/*/noncontiguous-backward/nans/gradients
        nn.Hardswish/*/noncontiguous-backward/nans/gradients
        nn.Hardtanh/*/noncontiguous-backward/nans/gradients
        nn.ReLU6/*/noncontiguous-backward/nans/gradients
    """,
    "with few keys eager's attention turns NaN scores to zeros, and its causal blocks differ": f"""
        nn.functional.scaled_dot_product_attention/float32/*/nans/*
        nn.functional.scaled_dot_product_attention/float32/*/infinities/*
        {_FLASH}/float32/*/nans/* {_FLASH}/float32/*/infinities/*
    """,
    "an infinite weight over padding is NaN in one of eager's back ends, as in ours": """
        nn.functional.conv2d/float32/*/infinities/values
    """,
    "eager's private operator misreads heads whose last stride is not 1, and gives garbage": f"""
        {_FLASH}/float32/noncontiguous-backward/*/gradients
    """,
    "ill-conditioned: changing the inputs' last bits moves eager's own result about as far": """
        nn.Transformer*/bfloat16/*backward/*/conditioning
        nn.Transformer/float32/dynamic-backward/ties/conditioning
        nn.TransformerEncoderLayer/float32/dynamic-backward/fresh/conditioning
        nn.TransformerDecoderLayer/float32/noncontiguous-backward/fresh/conditioning
        nn.MultiheadAttention/bfloat16/noncontiguous-backward/*/conditioning
        nn.functional.multi_head_attention_forward/bfloat16/noncontiguous/fresh/conditioning
        svd_lowrank/float32/dynamic-backward/*/conditioning
        pca_lowrank/float32/dynamic-backward/*/conditioning
        linalg.pinv.singular/float32/dynamic*/grown/conditioning
    """,
    "each lazy module's first call runs a hook under a key of its own, so no trace fits it": """
        nn.Lazy*/*/*/fresh/replay
    """,
}

# Eager does not check these operators' offsets, and reads stray memory if the sizes are changed.
UNCHECKED = {"_segment_reduce.offsets", "nn.functional.embedding_bag"}
