"""The `expressions` and `cases` of directive nodes."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from waypost.engine.graph import NodeContext
from waypost.languages.faults import Fault, shorten
from waypost.languages.values import Json
from waypost.nodes.compiling import NodeCompiler, Read
from waypost.nodes.moira.arithmetic import Statement, compile_statement
from waypost.nodes.moira.operators import Condition, compile_condition, first_that_holds


class Case(Struct, forbid_unknown_fields=True):
    when: dict[str, Json]
    output: str


class StatementFault(Fault):
    def __init__(self, message: str, index: int, source: str) -> None:
        super().__init__("ExpressionError", message)
        self.details = {
            "error": self.message,
            "expressionFailed": True,
            "failedIndex": index,
            "expressionError": self.message,
            "failedExpression": shorten(source, 1000),
        }


def error_details(fault: Fault) -> dict[str, Json]:
    return fault.details if isinstance(fault, StatementFault) else {"error": fault.message}


class Statements:
    def __init__(self, sources: Sequence[str], compiler: NodeCompiler, visible: frozenset[str] = frozenset()) -> None:
        """`visible` names what the statements see besides the variables."""
        self.graph = compiler.parent.graph
        self.statements: list[Statement] = []
        self.targets: list[tuple[str, str]] = []
        for index, source in enumerate(sources):
            field = f"expressions[{index}]"
            if statement := compiler.compile(field, compile_statement, source):
                self.statements.append(statement)
                names = statement.names - visible
                compiler.reads.append(Read(field, names, names - compiler.writes, strict=False))
                compiler.writes.update(statement.targets)
                self.targets += [(field, target) for target in statement.targets]
                for target, literal in statement.literals:
                    compiler.fragment(field, target, literal)

    def link(self, compiler: NodeCompiler) -> None:
        declared = self.graph.declared
        for field, target in self.targets:
            if declared is not None and target not in declared:
                compiler.warn(
                    field,
                    f"'{target}' is not declared, so assigning it will fail{compiler.parent.hint(target, declared)}",
                )

    def run(self, variables: dict[str, Json]) -> dict[str, Json]:
        assigned: dict[str, Json] = {}
        checks, declared = self.graph.checks, self.graph.declared
        for index, statement in enumerate(self.statements):
            try:
                statement.run(variables, assigned)
            except Fault as fault:
                raise StatementFault(fault.message, index, statement.source) from None
            for name in statement.targets:
                if declared is not None and name not in declared:
                    raise StatementFault(f"'{name}' is not declared in the registry", index, statement.source)
                if name in checks and (problem := checks[name](assigned[name])):
                    raise StatementFault(problem, index, statement.source)
        return assigned


class Cases:
    def __init__(
        self,
        cases: Sequence[tuple[str, Case]],
        connections: dict[str, str | None],
        connect: Callable[[str], str | None],
        compiler: NodeCompiler,
        visible: frozenset[str] = frozenset(),
    ) -> None:
        """Each case comes with its field. `connect` claims one of the node's connections."""
        self.conditions: list[Condition] = []
        self.outcomes: list[tuple[int, str, str | None]] = []
        for field, case in cases:
            if case.output in ("error", "timeout"):
                compiler.error(field, f"a case cannot choose the '{case.output}' edge")
            elif case.output not in connections:
                hint = compiler.parent.hint(case.output, connections)
                compiler.error(field, f"the output {shorten(case.output)!r} is not in `connections`{hint}")
            else:
                connect(case.output)
            if condition := compiler.compile(field, compile_condition, case.when):
                for warning in condition.warnings:
                    compiler.warn(field, warning)
                self.conditions.append(condition)
                self.outcomes.append((len(self.outcomes), case.output, connections.get(case.output) or None))
                compiler.reads.append(
                    Read(field, condition.names - visible, condition.compared - visible - compiler.writes)
                )

    def first(self, context: NodeContext, variables: dict[str, Json]) -> tuple[int, str, str | None] | None:
        """The number, output and target of the first case that holds."""
        number = first_that_holds(self.conditions, variables, context.place.system, context.warn)
        return None if number is None else self.outcomes[number]


def numbered(cases: Sequence[Case]) -> list[tuple[str, Case]]:
    return [(f"cases[{number}]", case) for number, case in enumerate(cases)]
