"""Programs that show framejit at work. See docs/development.md for how to run them."""
