"""What the tracer knows about particular C functions and types.

C++ evaluates expressions in this module's namespace, which is why it imports more than it uses.
"""

# ruff: noqa: F401
from __future__ import annotations

import builtins
import collections
import contextvars
import enum
import functools
import gc
import itertools
import logging
import math
import operator
import os
import random
import sys
import threading
import time
import types
import typing
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import torch

from framejit._C import Compiled, Disabled
from framejit._C import _natives as natives
from framejit._foreach import FOREACH_FORMS
from framejit._marks import marked_dims
from framejit._standins import standins, versions

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


class Kind(enum.IntEnum):
    """How a call is traced. Numbered as in tracer/rules.h."""

    PURE = 2  # a function of plain values: folded, or computed among the guards
    QUERY = 3  # reads a setting and changes nothing: called among the guards
    THREAD_CONSTANT = 4  # follows from the guarded thread state
    HARMLESS = 5  # a residual call that changes nothing that a trace knows
    SETTING = 6  # a residual call that changes only settings
    OPAQUE = 7  # Python that is not worth tracing into
    SHOWS_LOCALS = 8  # a residual call that gets to see its callers' variables
    NEEDS_FRAME = 9  # only CPython can call it
    TENSOR_OPERATION = 10  # a binding that only calls operators
    TENSOR_IDENTITY = 11  # one that may return its argument without calling any
    TENSOR_LITERAL = 12  # one that copies Python data into a tensor
    TENSOR_METADATA = 13  # follows from a guarded tensor's dtype, device, sizes and strides
    SEES_LIFETIMES = 14  # a residual call that starts a trace, so that none holds a dead object


def _words(text: str) -> list[str]:
    return text.split()


def _members(owner: Any, names: str) -> tuple[Any, ...]:
    return tuple(getattr(owner, name) for name in names.split())


def _own(classes: Iterable[type], names: str) -> tuple[Any, ...]:
    """Those of the methods that each class defines itself."""
    return tuple(vars(cls)[name] for cls in classes for name in names.split() if name in vars(cls))


def _subclasses(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        if subclass.__module__ == "builtins":
            yield from _subclasses(subclass)


BUILTINS = dict(vars(builtins))
_abc = sys.modules["_abc"]
_C: Any = torch._C
_TensorBase = _C.TensorBase
_functions = _C._VariableFunctions

PLAIN_TYPES = (
    *(int, str, types.NoneType, bool, float, complex, bytes, range, frozenset, types.CodeType),
    *(types.EllipsisType, types.NotImplementedType),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo),
)
C_DESCRIPTOR_TYPES = _members(
    types, "MethodDescriptorType WrapperDescriptorType GetSetDescriptorType MemberDescriptorType"
)
# Their computed attributes change only through residual calls, if at all.
SELF_DESCRIBING_TYPES = (type, types.FunctionType, types.MethodType, types.BuiltinFunctionType)
HARMLESS_ATTRIBUTE_TYPES = (BaseException, types.FrameType, types.TracebackType)

_typing_forms = (type(typing.Optional), type(typing.List), type(typing.Tuple))  # noqa: UP006
TYPE_EXPRESSIONS = (
    type,
    types.GenericAlias,
    types.UnionType,
    vars(typing)["_Final"],
    typing.TypeVar,
)
TYPE_UNIONS = _own([type, types.GenericAlias, types.UnionType], "__or__ __ror__")
TYPING_SUBSCRIPTS = _own(_typing_forms, "__getitem__")
GENERIC_SUBSCRIPTS = _own(
    [typing.Generic, *_members(collections.abc, "Awaitable Callable Container Iterable")],
    "__class_getitem__",
)

CACHE_WRAPPER = type(functools.cache(id))
BOUND_LIKE_FUNCTIONS = (
    *(Compiled, Disabled, CACHE_WRAPPER),
    *([functools.partial] if versions.PARTIAL_BINDS else []),
)
# Those that are members in this version are stored as fields instead.
FUNCTION_LABELS = tuple(
    label
    for label in _own(
        [types.FunctionType],
        "__annotate__ __annotations__ __doc__ __module__ __name__ __qualname__ __type_params__",
    )
    if isinstance(label, types.GetSetDescriptorType)
)
GETTERS = {
    operator.attrgetter: standins.get_attributes,
    operator.itemgetter: standins.get_items,
    operator.methodcaller: standins.call_named_method,
}
RUN_IN_EMPTY_CONTEXT = contextvars.Context().run
TYPE_CALL = vars(type)["__call__"]
OBJECT_CLASS = vars(object)["__class__"]
OBJECT_ORDERING = _own([object], "__lt__ __le__ __gt__ __ge__")
TUPLE_GETTER = type(vars(collections.namedtuple("Single", "field"))["field"])
# The method that `__torch_function__` is told of for each operator.
OPERATOR_METHODS = {
    f"__{special}__": sys.intern(method)
    for special, method in (
        pair.split(":")
        for pair in _words(
            "add:add radd:add iadd:add_ sub:sub isub:sub_ mul:mul rmul:mul imul:mul_ truediv:div"
            " matmul:matmul lt:lt le:le gt:gt ge:ge getitem:__getitem__"
        )
    )
}
TENSOR_HASH = torch.Tensor.__hash__
HAS_TORCH_FUNCTION = _members(
    _C, "_has_torch_function _has_torch_function_unary _has_torch_function_variadic"
)
# The two that are left out choose a subclass by their arguments.
EXCEPTION_ALLOCATORS = _own(
    {*_subclasses(BaseException)} - {BaseExceptionGroup, OSError}, "__new__"
)
EXCEPTION_INITIALIZERS = _own(_subclasses(BaseException), "__init__")
EQUAL_ONLY_TO_THEIR_KIND = (types.NoneType, str, list, tuple, dict, range, torch.device)
SEQUENCE_ARITHMETIC = _own([list, tuple], "__add__ __iadd__ __mul__ __rmul__ __imul__")
SEARCHES = {
    "__contains__": standins.sequence_contains,
    "__eq__": standins.sequence_eq,
    "__ne__": standins.sequence_ne,
    "count": standins.sequence_count,
    "index": standins.sequence_index,
}

_dicts: list[Any] = [{}, OrderedDict()]
_views = [type(view()) for d in _dicts for view in (d.keys, d.values, d.items)]
_samples: list[Any] = [[], (), "", "é", b"", range(1), set(), *_dicts, {}.values(), {}.items()]
_reversible: list[Any] = [[], {}, {}.values(), {}.items()]
COMBINATORIAL_TYPES = _members(
    itertools, "combinations combinations_with_replacement permutations product"
)
SIMPLE_ITERATOR_TYPES: tuple[type, ...] = (
    *(type(iter(sample)) for sample in _samples),
    *(type(reversed(sample)) for sample in _reversible),
    *(itertools.count, itertools.repeat, *COMBINATORIAL_TYPES),
)
WRAPPING_ITERATOR_TYPES = (
    *(zip, map, filter, enumerate),
    *_members(itertools, "batched compress filterfalse starmap"),
    *_members(itertools, "accumulate chain cycle islice pairwise zip_longest"),
)
_iterators = [*SIMPLE_ITERATOR_TYPES, reversed, *WRAPPING_ITERATOR_TYPES]
ITERATOR_STEPS = _own(_iterators, "__next__")
SELF_ITERATION = _own([*_iterators, types.GeneratorType], "__iter__")
DICT_VIEWS = _own([dict, OrderedDict], "keys values items")
TABLE_ITERATION = _own([dict, OrderedDict, set, *_views], "__iter__ __reversed__")
VIEW_LENGTHS = _own(_views, "__len__")
PROXY_METHODS = _own(
    [types.MappingProxyType], "__getitem__ __contains__ __len__ __iter__ get keys values items copy"
)


def _operators() -> Iterator[tuple[Any, tuple[str, str, str, str | None]]]:
    """Each function with its symbol, method, reflected method and in-place method."""
    arithmetic = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
    for name, symbol in zip(
        arithmetic.split(), _words("+ - * @ / // % ** << >> & | ^"), strict=True
    ):
        plain, reflected, in_place = (f"__{prefix}{name}__" for prefix in ("", "r", "i"))
        shown = "** or pow()" if name == "pow" else symbol
        yield getattr(operator, plain), (shown, plain, reflected, None)
        yield getattr(operator, in_place), (f"{symbol}=", plain, reflected, in_place)
    for row in ("< lt gt", "<= le ge", "== eq eq", "!= ne ne", "> gt lt", ">= ge le"):
        symbol, name, mirrored = row.split()
        yield getattr(operator, name), (symbol, f"__{name}__", f"__{mirrored}__", None)


OPERATORS = {
    function: tuple(name and sys.intern(name) for name in row) for function, row in _operators()
}

INTEGER_OPERATIONS: dict[Any, str] = {
    **{
        getattr(operator, prefix + name): name
        for name in _words("add sub mul floordiv mod pow lshift rshift")
        for prefix in ("", "i")
    },
    **{getattr(operator, name): name for name in _words("lt le gt ge eq ne neg pos abs truth")},
    abs: "abs",
    min: "min",
    max: "max",
    bool: "truth",
    **dict.fromkeys([int, round, operator.index, *_members(math, "floor ceil")], "pos"),
}
SIZE_QUESTIONS = {
    **{
        getattr(_TensorBase, name): name
        for name in _words("__len__ is_contiguous is_same_size numel size stride")
    },
    **dict.fromkeys([_functions.numel, _TensorBase.nelement], "numel"),
    _functions.is_same_size: "is_same_size",
    _TensorBase.shape.__get__: "size",
    _TensorBase.nbytes.__get__: "nbytes",
}
MEMORY_FORMATS = {  # numbered as c10::MemoryFormat
    None: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}
# Their positional arguments are all sizes, apart from `self`.
SIZE_TAKERS = (
    *_members(_TensorBase, "as_strided expand new_empty new_ones new_zeros repeat reshape view"),
    *_members(_functions, "empty ones rand randn zeros"),
)
APPLY_FUNCTION = vars(_C._FunctionBase)["apply"]
OPERATOR_NAMESPACES = _members(torch._ops, "_Ops _OpNamespace OpOverloadPacket")
TENSOR_SUBSCRIPTS = _members(_TensorBase, "__getitem__ __setitem__")

_STAND_INS = {
    object.__ne__: standins.object_ne,
    operator.not_: standins.negate,
    all: standins.all_,
    any: standins.any_,
    sum: standins.sum_,
    sorted: standins.sorted_,
    functools.reduce: standins.reduce,
    vars(itertools.chain)["from_iterable"]: standins.chain_from_iterable,
    list.__init__: standins.list_init,
    list.__iadd__: standins.list_iadd,
    list.clear: standins.list_clear,
    list.copy: standins.list_copy,
    list.remove: standins.list_remove,
    list.reverse: standins.list_reverse,
    list.sort: standins.list_sort,
    dict.__init__: standins.dict_update,
    dict.__eq__: standins.dict_eq,
    dict.__or__: standins.dict_or,
    dict.__ior__: standins.dict_ior,
    vars(dict)["fromkeys"]: standins.dict_fromkeys,
    dict.clear: standins.dict_clear,
    dict.copy: standins.dict_copy,
    dict.popitem: standins.dict_popitem,
    dict.update: standins.dict_update,
    OrderedDict.__init__: standins.ordered_update,
    OrderedDict.copy: standins.ordered_copy,
    OrderedDict.popitem: standins.ordered_popitem,
    OrderedDict.setdefault: standins.ordered_setdefault,
    OrderedDict.update: standins.ordered_update,
    collections.defaultdict.__init__: standins.default_init,
    collections.defaultdict.__missing__: standins.default_missing,
    types.SimpleNamespace.__init__: standins.namespace_init,
    set.discard: standins.set_discard,
}

_TENSOR_QUESTIONS = "is_complex is_conj is_floating_point is_inference is_neg is_signed numel"


def _bindings() -> Iterator[Any]:
    for owner in (_functions, _C._nn, _C._linalg, _C._special, _C._fft):
        yield from (getattr(owner, name) for name in dir(owner) if not name.endswith("__"))
    for member in vars(_TensorBase).values():
        if isinstance(member, types.MethodDescriptorType):
            yield member


# Later rows override earlier ones.
_KINDS: list[tuple[Kind, Iterable[Any]]] = [
    (Kind.TENSOR_OPERATION, _bindings()),
    (Kind.TENSOR_OPERATION, _members(_TensorBase, "T mT H mH real imag")),
    (Kind.TENSOR_IDENTITY, [*_members(_TensorBase, "contiguous to"), _functions.as_tensor]),
    (Kind.TENSOR_LITERAL, [_functions.tensor, _TensorBase.new_tensor]),
    (Kind.TENSOR_METADATA, _members(_functions, f"{_TENSOR_QUESTIONS} is_same_size result_type")),
    (Kind.TENSOR_METADATA, _members(_TensorBase, _TENSOR_QUESTIONS)),
    (
        Kind.TENSOR_METADATA,
        _members(
            _TensorBase,
            "device dim dtype element_size get_device is_contiguous is_cpu is_cuda is_meta"
            " is_mkldnn is_mps is_nested is_quantized is_sparse is_sparse_csr is_xla is_xpu"
            " itemsize layout nbytes ndim ndimension nelement requires_grad shape size stride"
            " __len__",
        ),
    ),
    (Kind.QUERY, _members(_TensorBase, "data grad")),
    (Kind.HARMLESS, _members(_TensorBase, "data_ptr numpy storage_offset untyped_storage")),
    (
        Kind.OPAQUE,
        [_functions.range, standins.call_with_any_count, standins.import_from_in_cpython],
    ),
    (Kind.OPAQUE, [torch.Tensor.__repr__, torch.Tensor.__format__, torch.Tensor.backward]),
    # It calls a method of `grad_fn`, whose class is eager's while recording and ours on replay.
    (Kind.OPAQUE, [torch.Tensor.register_hook]),
    (Kind.OPAQUE, [torch.autograd.backward, torch.autograd.grad, logging.Logger._log]),
    (Kind.OPAQUE, (f for f in vars(random.Random).values() if isinstance(f, types.FunctionType))),
    (
        Kind.PURE,
        _members(builtins, "ascii bin bytes chr complex divmod hex oct ord range"),
    ),
    (Kind.PURE, (f for f in vars(math).values() if isinstance(f, types.BuiltinFunctionType))),
    (Kind.PURE, [natives.concatenate, standins.add_floats, standins.sorting_order, frozenset]),
    (
        Kind.PURE,
        [torch.device, torch.iinfo, *_members(torch, "can_cast promote_types")],
    ),
    (Kind.PURE, _own([torch.Size], "__add__ __radd__ __mul__ __rmul__")),
    (Kind.PURE, _own([list, tuple], "__lt__ __le__ __gt__ __ge__")),
    (Kind.PURE, _members(set, "copy difference intersection isdisjoint issubset issuperset union")),
    (Kind.PURE, [slice.indices, _C._log_api_usage_once]),
    (Kind.QUERY, [sys.getrecursionlimit, threading.get_ident]),
    (
        Kind.QUERY,
        (
            getattr(_C, name)
            for name in _words(
                "_accelerator_getAccelerator _cuda_getDeviceCount _cuda_isCurrentStreamCapturing"
                " _get_cudnn_enabled _get_deterministic_algorithms _get_mkldnn_enabled"
                " _get_privateuse1_backend_name _is_autocast_available _get_tracing_state"
                " _peek_should_skip_torch_function get_autocast_dtype is_autocast_cache_enabled"
            )
            if hasattr(_C, name)  # CPU-only and older builds lack some.
        ),
    ),
    (
        Kind.THREAD_CONSTANT,
        _members(
            _C,
            "_are_functorch_transforms_active _is_any_autocast_enabled _is_torch_function_enabled"
            " _is_torch_function_mode_enabled _is_tracing get_default_dtype is_autocast_enabled"
            " is_grad_enabled is_inference_mode_enabled",
        ),
    ),
    (
        Kind.SETTING,
        _members(
            _C,
            "autocast_decrement_nesting autocast_increment_nesting clear_autocast_cache"
            " set_autocast_cache_enabled set_autocast_dtype set_autocast_enabled",
        ),
    ),
    (Kind.HARMLESS, [time.perf_counter, time.time]),
    (Kind.HARMLESS, _members(random.Random, "random getrandbits")),
    (Kind.THREAD_CONSTANT, [torch.finfo]),
    (Kind.OPAQUE, _members(torch.device, "__enter__ __exit__")),
    (Kind.SEES_LIFETIMES, [gc.collect, gc.get_objects, gc.get_referrers]),
    (Kind.SHOWS_LOCALS, [sys._getframe]),
    (Kind.NEEDS_FRAME, [locals, eval, exec, breakpoint, sys.settrace]),
]
for _guard in (_C.DisableTorchFunction, _C.DisableTorchFunctionSubclass, _C._InferenceMode):
    _KINDS.append((Kind.SETTING, [_guard, _guard.__enter__, _guard.__exit__]))

RULES = (
    *((callee, int(kind)) for kind, callees in _KINDS for callee in callees),
    *_STAND_INS.items(),
)
