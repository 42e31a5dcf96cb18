"""Times workloads under eager PyTorch, torch.compile and framejit."""
