"""Torch's settings, modes and threads: every call sees the current ones."""

import threading
import warnings
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel


def attend(x):
    heads = x.view(2, 8, 4, 16).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).contiguous()


def case_device_context_inside_the_call(jit):
    """`with torch.device(...)` pushes and pops its mode on every call."""

    def shift(x):
        with torch.device("cpu"):
            ones = torch.ones(4)
        return (x + ones) * 2

    shift = jit(shift)
    return [shift(torch.randn(4)) for _ in range(4)]


def case_finfo_follows_the_default_dtype(jit):
    """`torch.finfo()` describes the current default dtype."""
    bits = jit(lambda: torch.finfo().bits)
    results = [bits() for _ in range(3)]
    torch.set_default_dtype(torch.float64)
    try:
        return [*results, bits()]
    finally:
        torch.set_default_dtype(torch.float32)


def case_attention_backend_changes_between_calls(jit):
    """`contiguous()` gives a contiguous tensor whichever attention backend ran before it."""
    fast = jit(attend)
    results = [fast(torch.randn(2, 8, 64, requires_grad=True)) for _ in range(3)]
    with sdpa_kernel(SDPBackend.MATH):
        results.append(fast(torch.randn(2, 8, 64, requires_grad=True)))
    return [result.is_contiguous() for result in results]


def case_attention_backend_changes_after_a_write(jit):
    """The usual `contiguous().view()` after attention works under another backend too."""

    def block(x, steps):
        steps.add_(1)
        return attend(x).view(2, 8, 64)

    block = jit(block)
    steps = torch.zeros(1)
    results = [block(torch.randn(2, 8, 64, requires_grad=True), steps) for _ in range(3)]
    with sdpa_kernel(SDPBackend.MATH):
        results.append(block(torch.randn(2, 8, 64, requires_grad=True), steps))
    return results, steps


def case_mkldnn_is_switched_off_between_calls(jit):
    """`stride()` reports the layout that the convolution really gave."""
    layout = torch.channels_last_3d
    conv = nn.Conv3d(3, 8, 3).to(memory_format=layout).requires_grad_(False)
    strides = jit(lambda x: conv(x).stride())
    x = torch.randn(2, 3, 8, 8, 8).contiguous(memory_format=layout)
    results = [strides(x) for _ in range(3)]
    torch.backends.mkldnn.enabled = False
    try:
        return [*results, strides(x)]
    finally:
        torch.backends.mkldnn.enabled = True


def case_threads_share_a_call_counter(jit):
    """A counter bumped before a long graph loses no update when several threads call."""
    state = SimpleNamespace(calls=0)
    weight = torch.randn(256, 256)

    def project(x):
        state.calls += 1
        return x @ weight

    project = jit(project)

    def work(count=100):
        for _ in range(count):
            project(weight)

    work(5)
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return state.calls


def case_thread_local_written_through_its_dict(jit):
    """A store into a thread-local's `__dict__` is seen by the next attribute read."""
    local = threading.local()
    local.step = 0
    fields = vars(local)

    def advance(x):
        fields["step"] += 1
        return x * local.step

    advance = jit(advance)
    return [advance(torch.ones(2)) for _ in range(5)]


def case_operator_starts_to_warn(jit):
    """A warning that an operator first gives on replay goes through Python's `warnings`."""
    place = jit(lambda x, index: x.clone().put_(index, x[:2]))
    arguments = torch.randn(4), torch.tensor([0, 1])
    for _ in range(3):
        place(*arguments)
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            place(*arguments)
    finally:
        torch.use_deterministic_algorithms(False)
    return len(caught)
