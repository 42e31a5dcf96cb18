"""What stand-ins use beyond the builtins. They import each by name, which needs no guard."""

from framejit._C import _natives

bind_special = _natives.bind_special
field = _natives.field
is_subtype = _natives.is_subtype
keys_of = _natives.keys_of
report_unraisable = _natives.report_unraisable
set_field = _natives.set_field
take_count = _natives.take_count

EMPTY = _natives.EMPTY
MISSING = object()
