# Defines framejit_trace_ir (no Python, torch or LLVM) and the extension, _C.
