"""Programs that show framejit at work."""
