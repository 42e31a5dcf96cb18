"""Hands a trace's graphs to a torch.compile backend. Imported only once one is asked for."""
