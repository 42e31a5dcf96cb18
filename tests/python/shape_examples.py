"""Calls that shape rules cover, each with the sizes of its arguments.

In the sizes, a letter varies and a digit does not. "i:" marks indices, "b:" a mask and "n:" an int.
"""

import torch
import torch.nn.functional as F

CHANNELS_LAST = torch.channels_last


def assigned(x, index, value):
    x[index] = value
    return x


POINTWISE = {
    "unary": ("abc", lambda x: x.sin()),
    "broadcast": ("a1c bc", lambda x, y: x * y),
    "same_sizes": ("abc abc", lambda x, y: x + y),
    "promotion": ("ab i:ab", lambda x, y: x - y),
    "where": ("b:a1 ab b", torch.where),
    "in_place": ("ab b", lambda x, y: x.add_(y)),
    "out": ("ab b ab", lambda x, y, z: torch.mul(x, y, out=z)),
    "copy": ("ab 1b", lambda x, y: x.copy_(y)),
    "masked_fill": ("abc b:bc", lambda x, mask: x.masked_fill(mask, 2.0)),
    "dropout": ("ab", lambda x: (F.dropout(x), F.dropout(x, training=False))),
    "to": ("abc", lambda x: (x.double(), x.to(torch.float32), x.clone())),
    "to_format": ("abcd", lambda x: x.to(memory_format=CHANNELS_LAST)),
    "type_as": ("ab i:c", lambda x, y: x.type_as(y)),
    "contiguous": ("abc", lambda x: x.contiguous()),
    "channels_last": ("abcd", lambda x: x.contiguous(memory_format=CHANNELS_LAST)),
    "is_contiguous": ("abcd", lambda x: (x.is_contiguous(), x.mT.is_contiguous())),
    "foreach": ("ab c ab c", lambda a, b, c, d: torch._foreach_mul([a, b], [c, d])),
    "foreach_in_place": ("ab c ab c", lambda a, b, c, d: torch._foreach_add_([a, b], [c, d])),
}

VIEWS = {
    "transposes": ("abc", lambda x: (x.transpose(0, 2), x.mT, x.permute(1, 2, 0), x[0].t())),
    "movedim": ("abcd", lambda x: x.movedim((0, 3), (2, 0))),
    "squeeze": ("a1b", lambda x: (x.squeeze(), x.squeeze(0), x.unsqueeze(2), x[..., None])),
    "expand": ("a1 n:b n:c", lambda x, b, c: x.expand(c, 1, -1, b)),
    "expand_as": ("1b cab", lambda x, y: x.expand_as(y)),
    "broadcast_tensors": ("a1 b", torch.broadcast_tensors),
    "meshgrid": ("a b", lambda x, y: torch.meshgrid(x, y, indexing="xy")),
    "select": ("ab", lambda x: (x[2], x[:, -3])),
    "slice": ("ab", lambda x: (x[1:, :-2], x[-3:], x[:, 1:4], x[::2])),
    "slice_bounds": ("ab n:c", lambda x, c: x[c - 3 : c + 2]),
    "slice_from_the_end": ("ab n:c", lambda x, c: x[:, 1 - c :]),
    "narrow": ("ab n:c", lambda x, c: x.narrow(1, -c, 2)),
    "diagonal": ("ab", lambda x: x.diagonal(-1)),
    "unfold": ("ab", lambda x: x.unfold(1, 3, 2)),
    "view": ("ab4", lambda x: x.view(-1, 2, 2)),
    "reshape": ("abc n:a n:b", lambda x, a, b: x.reshape(b, -1, a)),
    "reshape_in_two": ("a", lambda x: x.reshape(2, -1).t().reshape(-1)),
    "reshape_as": ("ab ba", lambda x, y: x.reshape_as(y)),
    "flatten": ("abc", lambda x: (x.flatten(1), x.flatten(0, 1), x.flatten(2), x.ravel())),
    "unflatten": ("a6", lambda x: x.unflatten(1, (2, -1))),
    "view_dtype": ("ab", lambda x: x.view(torch.int32)),
    "complex": ("ab2", lambda x: torch.view_as_real(torch.view_as_complex(x) * 2)),
    "split": ("ab n:b", lambda x, b: x.split(b - 3, 1)),
    "split_with_sizes": ("ab n:a", lambda x, a: x.split([2, a - 2])),
    "chunk": ("ab", lambda x: x.chunk(2, -1)),
    "tensor_split": ("ab", lambda x: (x.tensor_split(2), x.tensor_split([2], 1))),
    "unbind": ("a3", lambda x: x.unbind(1)),
}

FACTORIES = {
    "filled": ("n:a n:b", lambda a, b: (torch.zeros(a, b), torch.full((a - 2, 3), 2.0))),
    "like": ("abc", lambda x: (torch.ones_like(x), torch.rand_like(x))),
    "new": ("a n:b", lambda x, b: x.new_ones(b, 2)),
    "arange": ("n:a n:b", lambda a, b: (torch.arange(a), torch.arange(b, -a, -2))),
    "eye": ("n:a n:b", lambda a, b: (torch.eye(a), torch.eye(a, b))),
    "random": ("n:a n:b", lambda a, b: (torch.randint(a, (b,)), torch.randperm(a))),
    "linspace": ("n:a", lambda a: torch.linspace(0, 1, a)),
}

REDUCTIONS = {
    "sum": ("abc", lambda x: (x.sum(), x.sum((0, 2)), x.mean(1, keepdim=True))),
    "extremes": ("abc", lambda x: (x.max(1), x.amin(0), x.argmax())),
    "variance": ("ab", lambda x: (torch.var_mean(x, 1), x.std(0, correction=2))),
    "norms": ("abc", lambda x: (x.norm(dim=1), x.logsumexp(0), F.normalize(x))),
    "softmax": ("abc", lambda x: (x.softmax(1), x.log_softmax(-1), x.cumsum(0))),
    "sort": ("ab", lambda x: (x.sort(0), x.argsort())),
    "topk": ("ab n:c", lambda x, c: x.topk(c - 3)),
    "histogram": ("ab", lambda x: x.histc(4)),
    "multinomial": ("ab", lambda x: x.exp().multinomial(3)),
    "cosine_similarity": ("ab 1b", F.cosine_similarity),
}

MOVEMENT = {
    "cat": ("abc adc 0", lambda x, y, empty: torch.cat([x, empty, y], 1)),
    "cat_images": ("abcd a2cd", lambda x, y: torch.cat([x, y], 1)),
    "stack": ("abc abc", lambda x, y: (torch.stack([x, y], 1), torch.vstack([x, y]))),
    "repeat": ("ab n:c", lambda x, c: (x.repeat(c, 1, 2), x.repeat_interleave(c, 0))),
    "reorder": ("abc n:d", lambda x, d: (x.flip(1), x.roll(d, 2), x.tril(d))),
    "pad": ("abcd n:e", lambda x, e: F.pad(x, (1, e - 3))),
    "crop": ("abc", lambda x: F.pad(x, (-1, 0, 0, -2))),
    "reflect": ("abc", lambda x: F.pad(x, (2, 1), mode="reflect")),
    "pixel_shuffle": ("a8bc", lambda x: F.pixel_shuffle(x, 2)),
    "glu": ("ab", F.glu),
    "diff": ("ab", torch.diff),
    "diag": ("a", lambda x: (x.diag(), x.diag_embed(1))),
}

INDEXING = {
    "index": ("abc i:d i:e1", lambda x, i, j: (x[i], x[:, i, j], x[i, :, j])),
    "index_put": ("ab i:c b", assigned),
    "masked_put": ("ab b:ab", lambda x, mask: assigned(x, mask, 1.0)),
    "index_select": ("ab i:c", lambda x, i: x.index_select(1, i)),
    "index_add": ("ab i:c cb", lambda x, i, y: x.index_add(0, i, y)),
    "gather": ("ab i:ac", lambda x, i: (x.gather(1, i), x.take_along_dim(i, 1))),
    "scatter": ("ab i:cb cb", lambda x, i, y: x.scatter_add_(0, i, y)),
    "embedding": ("i:ab cd", F.embedding),
}

PRODUCTS = {
    "mm": ("ab bc c", lambda x, y, z: (x.mm(y), torch.addmm(z, x, y))),
    "bmm": ("abc acd", torch.bmm),
    "matmul": ("a1bc ecd c", lambda x, y, v: (x @ y, x @ v, v @ y)),
    "matmul_of_a_batch": ("ab cbd", torch.matmul),
    "linear": ("abc dc d", F.linear),
    "grouped": ("a4 248 i:2", lambda x, w, i: torch._grouped_mm(x, w, (i * 0 + len(x)).int())),
    "outer": ("a b", torch.outer),
    "einsum": ("abcd aecd", lambda q, k: torch.einsum("...qhd,...khd->...hqk", q, k)),
    "tensordot": ("abc cbd", lambda x, y: torch.tensordot(x, y, ([1, 2], [1, 0]))),
}

WINDOWS = {
    "conv1d": ("a4b 623 6", lambda x, w, b: F.conv1d(x, w, b, dilation=2, groups=2)),
    "conv2d": ("a3bc 4333", lambda x, w: F.conv2d(x, w, stride=2, padding=(1, 0))),
    "conv_same": ("a3bc 4333", lambda x, w: F.conv2d(x, w, padding="same")),
    "conv_transpose": ("a3bc 3233", lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1)),
    "max_pool": ("abcd", lambda x: F.max_pool2d(x, 3, 2, 1)),
    "pool_rounding_up": ("abc", lambda x: F.avg_pool1d(x, 2, 3, ceil_mode=True)),
    "adaptive_pool": ("abcd", lambda x: F.adaptive_avg_pool2d(x, 1)),
    "upsample": ("abcd", lambda x: F.interpolate(x, scale_factor=1.5)),
    "resize": ("abcd n:e", lambda x, e: F.interpolate(x, (e, 4), mode="bilinear")),
    "columns": ("abcd", lambda x: F.unfold(x, (2, 3), (1, 2), (1, 0), (2, 1))),
}

LAYERS = {
    "layer_norm": ("ab8 8 8", lambda x, w, b: F.layer_norm(x, (8,), w, b)),
    "rms_norm": ("ab8 8", lambda x, w: F.rms_norm(x, (8,), w)),
    "batch_norm": ("abcd b b", lambda x, mean, var: F.batch_norm(x, mean, var.exp())),
    "group_norm": ("a8bc", lambda x: F.group_norm(x, 2)),
    "attention": ("a2b4 a2c4 a2c4 a1bc", F.scaled_dot_product_attention),
    "grouped_attention": (
        "a4b4 a2c4",
        lambda q, k: F.scaled_dot_product_attention(q, k, k, enable_gqa=True),
    ),
    "rnn_cell": ("a3 a4 43 44", torch.rnn_tanh_cell),
    "rnn": (
        "ab3 1a4 43 44",
        lambda x, h, *weights: torch.rnn_tanh(x, h, weights, False, 1, 0.0, False, False, True),
    ),
    "mse_loss": ("ab ab", lambda x, y: (F.mse_loss(x, y), F.l1_loss(x, y, reduction="none"))),
    "cross_entropy": ("abc i:ac", lambda x, target: F.cross_entropy(x, target, reduction="none")),
}

EXAMPLES = (
    POINTWISE | VIEWS | FACTORIES | REDUCTIONS | MOVEMENT | INDEXING | PRODUCTS | WINDOWS | LAYERS
)
