"""The `outputs` of a stage or an agent step: which of its fields become which variables."""

from collections.abc import Collection

from waypost.languages.cel import Allowance, Expression
from waypost.languages.faults import Fault, shorten
from waypost.languages.values import Json
from waypost.nodes.base import paired
from waypost.nodes.compiling import NodeCompiler

COMPUTED = ".$"
OutputsField = dict[str, str] | list[str]


class Outputs:
    __slots__ = ("node_id", "pairs")

    def __init__(self, pairs: OutputsField, known: Collection[str] | None, compiler: NodeCompiler) -> None:
        """`known` names the fields that there are, or is None if there may be any."""
        self.node_id = compiler.node_id
        compiled: list[tuple[str, str, Expression | None]] = []
        for key, value in paired(pairs).items():
            if key.endswith(COMPUTED):
                compiled.append((key.removesuffix(COMPUTED), "", compiler.cel(f"outputs.{key}", value, "output")))
                compiler.binds("outputs", [key.removesuffix(COMPUTED)], identifiers=True)
                continue
            if known is not None and key not in known:
                compiler.error(
                    f"outputs.{key}", f"there is no output field {shorten(key)!r}{compiler.parent.hint(key, known)}"
                )
            elif known is None and not key.isidentifier():
                compiler.error(f"outputs.{key}", f"{shorten(key)!r} is not a field name: use letters, digits and '_'")
            compiled.append((value, key, None))
            compiler.binds("outputs", [value])
        self.pairs = tuple(compiled)
        """Variable, and the field or the expression that it comes from."""

    def resolve(self, output: dict[str, Json], variables: dict[str, Json], needs_all: bool = True) -> dict[str, Json]:
        writes, allowance = {}, None
        for name, field, expression in self.pairs:
            if expression:
                allowance = allowance or Allowance()
                writes[name] = expression.evaluate({"vars": variables, "output": output}, allowance)
            elif field in output:
                writes[name] = output[field]
            elif needs_all:
                raise self.missing(field, output)
        return writes

    def missing(self, field: str, output: dict[str, Json]) -> Fault:
        problem = f"the field '{field}' was not returned (available: {sorted(output)})"
        return Fault("StageOutputError", f"{self.node_id}: {problem}")
