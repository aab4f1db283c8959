"""A command changes only files that it wrote, and only once their replacements are complete."""

from .directory import OutputDirectory, Transaction

__all__ = ["OutputDirectory", "Transaction"]
