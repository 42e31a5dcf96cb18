# Defines framejit_ir (no Python, torch or LLVM) and framejit_graphs.
