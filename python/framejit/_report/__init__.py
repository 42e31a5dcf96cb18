"""Turns the extension's description of a compiled callable into text and pages."""
