"""`terminal`: ends its session wherever it stands, with a literal result and the artifacts that it lists."""

from waypost.engine.graph import Ending, Next, NodeContext
from waypost.languages.values import Json
from waypost.nodes.base import Fields, WorkflowNode, listed
from waypost.nodes.compiling import NodeCompiler
from waypost.nodes.outputs import COMPUTED


class TerminalFields(Fields, kw_only=True):
    result: dict[str, Json] | None = None
    artifacts: list[str] = []


class Terminal(WorkflowNode[TerminalFields]):
    fields = TerminalFields
    main_edge = None
    pipeline = closes_graph = True

    def compile(self, fields: TerminalFields, compiler: NodeCompiler) -> None:
        self.result, self.artifacts = fields.result, fields.artifacts
        self.terminated = {"artifacts": listed(set(fields.artifacts))}
        for key in fields.result or ():
            if key.endswith(COMPUTED):
                problem = "a result is returned as it is written; to return a variable, list it in `artifacts`"
                compiler.warn(f"result.{key}", problem)
        compiler.copies("artifacts", fields.artifacts)
        compiler.parent.graph.artifacts.update(fields.artifacts)

    def run(self, context: NodeContext) -> Next:
        if self.expose:
            context.write({})
        values = context.variables
        context.emit("session_terminated", self.terminated)
        return Ending(self.result, {name: values.get(name) for name in self.artifacts})
