"""Enums whose values are the words that scripts and result files hold."""

from enum import Enum


class TextEnum(str, Enum):
    def __str__(self) -> str:
        return str(self.value)
