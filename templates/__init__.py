"""Jinja2 layouts, installed as ``reprogen.templates``."""
