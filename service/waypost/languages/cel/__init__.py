"""The Common Expression Language over JSON values, with bounds on work and size."""

from waypost.languages.cel.expression import Allowance, Expression, compile_cel

__all__ = ["Allowance", "Expression", "compile_cel"]
