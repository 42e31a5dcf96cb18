"""The `options` of `compile`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from torch._library.custom_ops import CustomOpDef
from torch._ops import OpOverload, OpOverloadPacket

_OPERATOR_NAME = re.compile(r"\w+::\w+(\.\w+)?")


def split_options(options: Mapping[str, Any] | None) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The names of the splitting operators, and the options that are not ours."""
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"options must be a dict, not {type(options).__name__}")
    others = dict(options or {})
    return splitting_names(others.pop("splitting_ops", ())), others


def splitting_names(operators: Iterable[object]) -> tuple[str, ...]:
    if isinstance(operators, str) or not isinstance(operators, Iterable):
        raise TypeError(f"splitting_ops must be a list of operators or names, not {operators!r}")
    return tuple(map(_name_of, operators))


def _name_of(operator: object) -> str:
    if isinstance(operator, CustomOpDef):
        return operator._qualname
    if isinstance(operator, OpOverloadPacket):
        return operator._qualified_op_name
    if isinstance(operator, OpOverload):
        return f"{operator._schema.name}.{operator._overloadname}"
    if not isinstance(operator, str):
        raise TypeError(
            "splitting_ops must hold names such as 'aten::add' or operators such as "
            f"torch.ops.aten.add, not {operator!r}"
        )
    if not _OPERATOR_NAME.fullmatch(operator):
        raise ValueError(
            f"invalid name {operator!r} in splitting_ops; write 'aten::add' or 'aten::add.Tensor'"
        )
    return operator
