"""Plan, start and keep up vLLM across GPU nodes."""

__version__ = "0.1.0"
