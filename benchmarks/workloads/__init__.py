"""A workload is `workload_name(jit, device)`, which returns a `Step`."""
