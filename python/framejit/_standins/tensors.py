"""Stand-ins for functions of torch."""

from typing import Any

import torch

from framejit._callables import wrap_compiled

_Tensor, _int64 = torch.Tensor, torch.int64
_item = torch._C.TensorBase.item
_apply = vars(torch._C._FunctionBase)["apply"]


def converted_item(convert: Any, item: Any, tensor: Any) -> Any:
    return convert(item(tensor))


def subscript_by_item(method: Any, index: Any, place: int, tensor: Any, _: Any, *value: Any) -> Any:
    return method(tensor, (*index[:place], _item(index[place]), *index[place + 1 :]), *value)


def call_with_sizes_read(function: Any, first: int, /, *args: Any, **kwargs: Any) -> Any:
    sizes = [
        [_size_read(size) for size in each] if type(each) in (list, tuple) else _size_read(each)
        for each in args[first:]
    ]
    return function(*args[:first], *sizes, **kwargs)


def _size_read(size: Any) -> Any:
    is_number = type(size) is _Tensor and size.dtype is _int64 and size.dim() == 0
    return _item(size) if is_number else size


def for_each_tensor(method: Any, keyword: Any, in_place: bool, tensors: Any, *others: Any) -> Any:
    results = []
    for index, tensor in enumerate(tensors):
        rest = [other[index] if type(other) in (list, tuple) else other for other in others]
        named = {} if keyword is None else {keyword: rest.pop()}
        results.append(method(tensor, *rest, **named))
    return tensors if in_place else (*results,)


def call_through_dispatcher(overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(overload, "_cpp_dispatch_handle", overload._op)(*args, **kwargs)


class _Twin(type):
    """Passes for an autograd Function in `apply`, except that its `forward` is compiled."""

    original: Any

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.original, name)


def apply_with_compiled_forward(compiler: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`compiler` is a custom backend, or else whether to fuse."""
    if kwargs or getattr(function.forward, "__defaults__", None):
        return _apply(function, *args, **kwargs)  # which reads them from a real function
    # Kept on the class that torch made for the Function's nodes, so that they die together.
    name = f"_framejit_twin_{compiler is True}"
    backend = None if isinstance(compiler, bool) else compiler
    twin = backend.twins.get(function) if backend else vars(function._backward_cls).get(name)
    if twin is None or twin.original is not function or twin.eager_forward != function.forward:
        forward = wrap_compiled(
            function.forward, fuse=compiler is True, fullgraph=False, dynamic=None, backend=backend
        )
        members = {"original": function, "eager_forward": function.forward, "forward": forward}
        twin = _Twin(function.__name__, (torch._C._FunctionBase,), members)
        if backend:  # which the class must not keep alive
            backend.twins[function] = twin
        else:
            setattr(function._backward_cls, name, twin)
    return twin.apply(*args, **kwargs)
