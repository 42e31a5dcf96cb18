"""Library models at small sizes. Each builder gives a model, and a maker of its arguments."""

import functools

import torch
from torch import nn

WIDTH, HEADS, LAYERS, VOCABULARY, LENGTH = 64, 4, 2, 128, 12

# The names under which transformers' configurations keep each size.
_SMALL_SETTINGS = {
    WIDTH: """hidden_size d_model n_embd dim embedding_size word_embed_proj_dim pooler_hidden_size
        projection_dim emb_dim attention_hidden_size""",
    2 * WIDTH: """intermediate_size d_ff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim d_inner
        moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size n_inner""",
    HEADS: """num_attention_heads n_head n_heads num_heads encoder_attention_heads
        decoder_attention_heads num_key_value_heads num_local_experts num_experts""",
    WIDTH // HEADS: "head_dim d_kv d_head rotary_dim",
    LAYERS: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers
        num_decoder_layers num_experts_per_tok""",
    VOCABULARY: "vocab_size decoder_vocab_size",
    1: "pad_token_id bos_token_id eos_token_id decoder_start_token_id",
    32: "image_size",
    8: "patch_size",
}


def _small_config(kind, **settings):
    from transformers import AutoConfig

    def shrunk(config):
        present = config.to_dict()
        sizes = {name: size for size, names in _SMALL_SETTINGS.items() for name in names.split()}
        small = {name: size for name, size in sizes.items() if name in present}
        return small | {
            name: shrunk(getattr(config, name)) for name in config.sub_configs if present.get(name)
        }

    return AutoConfig.for_model(kind, **shrunk(AutoConfig.for_model(kind)) | settings)


def _text():
    mask = (torch.arange(LENGTH) < torch.randint(LENGTH // 2, LENGTH, (2, 1))).long()
    return {"input_ids": torch.randint(3, VOCABULARY, (2, LENGTH)), "attention_mask": mask}


def _answer():
    return {"decoder_input_ids": torch.randint(3, VOCABULARY, (2, 5))}


def _pixels():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def _transformer(head, kind, make_inputs, **settings):
    import transformers

    model = getattr(transformers, head).from_config(_small_config(kind, **settings))
    return model, lambda: ((), make_inputs())


def _timm(name, side, **settings):
    import timm

    model = timm.create_model(name, num_classes=10, **settings)
    return model, lambda: ((torch.randn(1, 3, side, side),), {})


def _torchvision(name, make_arguments, **settings):
    import torchvision

    return torchvision.models.get_model(name, **settings), lambda: (make_arguments(), {})


def _geometric(name, *arguments, extra=lambda: (), **settings):
    import torch_geometric.nn

    def make_inputs():
        return (torch.randn(30, 8), torch.randint(30, (2, 120)), *extra()), {}

    return getattr(torch_geometric.nn, name)(*arguments, **settings), make_inputs


def _transformers():
    def each(head, kinds, make_inputs, **settings):
        for kind in kinds.split():
            yield kind, functools.partial(_transformer, head, kind, make_inputs, **settings)

    yield from each(
        "AutoModelForCausalLM",
        """biogpt bloom codegen cohere falcon gemma gemma2 gemma3_text glm gpt2 gpt_bigcode gpt_neox
        gpt_oss gptj granite llama mamba mistral mixtral mpt olmo2 olmoe opt phi phi3 qwen2
        qwen2_moe qwen3 qwen3_moe rwkv stablelm starcoder2 xglm""",
        _text,
    )
    yield from each(
        "AutoModel",
        """albert bert convbert deberta deberta-v2 distilbert electra ernie fnet layoutlm
        mobilebert modernbert mpnet roberta roformer squeezebert xlm xlnet""",
        _text,
    )
    yield from each("AutoModel", "longformer", _text, attention_window=4)
    yield from each(
        "AutoModelForSeq2SeqLM",
        "bart blenderbot m2m_100 marian mt5 pegasus switch_transformers t5",
        lambda: _text() | _answer(),
    )
    yield from each("AutoModel", "beit deit dinov2 vit vit_mae", _pixels)
    yield from each("AutoModel", "clip siglip", lambda: _text() | _pixels())
    yield from each(
        "AutoModel",
        "hubert wav2vec2 wavlm",
        lambda: {"input_values": torch.randn(2, 2000)},
        conv_dim=(16,) * 7,
    )
    yield from each(
        "AutoModel",
        "whisper",
        lambda: {"input_features": torch.randn(2, 80, 32)} | _answer(),
        max_source_positions=16,
    )


def _timm_models():
    def each(names, side, **settings):
        for name in names.split():
            yield name, functools.partial(_timm, name, side, **settings)

    yield from each(
        """convnextv2_atto dla34 edgenext_xx_small efficientvit_b0 fastvit_t8 ghostnet_050
        hgnetv2_b0 mixnet_s mobilenetv4_conv_small_035 mobilevit_xxs nf_regnet_b0 poolformer_s12
        pvt_v2_b0 repvgg_a0 resnest14d rexnet_100 skresnet18 tf_efficientnet_lite0""",
        64,
    )
    yield from each("coat_lite_tiny pit_ti_224 xcit_nano_12_p16_224", 64, img_size=64)
    yield from each("cait_xxs24_224 convit_tiny eva02_tiny_patch14_224", 112, img_size=112, depth=4)
    yield from each("gmlp_ti16_224 resmlp_12_224", 64, img_size=64)
    yield from each("levit_128s tiny_vit_5m_224", 224)


def _torchvision_models():
    def each(names, make_arguments, **settings):
        for name in names.split():
            yield name, functools.partial(_torchvision, name, make_arguments, **settings)

    def images(*shape):
        return lambda: (torch.rand(1, 3, *shape),)

    yield from each(
        """alexnet convnext_tiny densenet121 efficientnet_b0 mnasnet0_5 mobilenet_v2
        mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_1
        swin_t""",
        images(64, 64),
        num_classes=10,
    )
    yield from each("googlenet inception_v3", images(96, 96), init_weights=False)
    yield from each("r2plus1d_18", images(4, 32, 32))
    yield from each("raft_small", lambda: (*torch.rand(2, 1, 3, 128, 128), 2))
    untrained = {"weights_backbone": None, "num_classes": 3}
    yield from each(
        "deeplabv3_mobilenet_v3_large lraspp_mobilenet_v3_large", images(64, 64), **untrained
    )
    yield from each(
        "fasterrcnn_mobilenet_v3_large_320_fpn fcos_resnet50_fpn",
        lambda: ([torch.rand(3, 64, 64)],),
        score_thresh=0.01,
        min_size=64,
        max_size=64,
        **untrained,
    )


def _geometric_models():
    def one(name, *arguments, **settings):
        return name, functools.partial(_geometric, name, *arguments, **settings)

    for name in ("GAT", "GCN", "GIN", "GraphSAGE", "EdgeCNN"):
        yield one(name, 8, 16, 2)
    for name in ("ARMAConv", "FiLMConv", "GATv2Conv", "GENConv", "TAGConv", "TransformerConv"):
        yield one(name, 8, 16)
    yield one("APPNP", 3, 0.1)
    yield one("ChebConv", 8, 16, 3)
    yield one("GatedGraphConv", 8, 2)
    yield one("NNConv", 8, 4, nn.Linear(3, 32), extra=lambda: (torch.randn(120, 3),))
    yield one("RGCNConv", 8, 16, 3, extra=lambda: (torch.randint(3, (120,)),))
    yield one("PNAConv", 8, 16, ["mean", "max", "std"], ["amplification"], torch.arange(8))
    yield one("TopKPooling", 8)


ARCHITECTURES = {
    f"{library}.{name}": build
    for library, models in (
        ("transformers", _transformers()),
        ("timm", _timm_models()),
        ("torchvision", _torchvision_models()),
        ("pyg", _geometric_models()),
    )
    for name, build in models
}
