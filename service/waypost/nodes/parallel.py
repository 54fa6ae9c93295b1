"""`parallel`: runs branches side by side from the same frame, and merges what they wrote."""

from operator import attrgetter
from typing import Annotated, Literal

from msgspec import Meta, Struct

from waypost.engine.graph import PARKED, Child, Ending, Next, Node, NodeContext, ParentContext, Place
from waypost.engine.progress import Progress
from waypost.engine.waits import Wait
from waypost.languages.faults import Fault
from waypost.languages.values import Json, equal
from waypost.nodes.base import NodeId, Text, listed
from waypost.nodes.blocks import Block, BlockFields, dropped_change
from waypost.nodes.compiling import NodeCompiler


class Branch(Struct, forbid_unknown_fields=True):
    entry: Text
    id: NodeId | None = None


class ParallelFields(BlockFields, kw_only=True):
    branches: Annotated[list[Text | Branch], Meta(min_length=1, max_length=10_000)]
    merge: Literal["all", "new"] | None = None


class Parallel(Block[ParallelFields]):
    fields = ParallelFields
    joins = True

    def compile(self, fields: ParallelFields, compiler: NodeCompiler) -> None:
        branches = [Branch(branch) if isinstance(branch, str) else branch for branch in fields.branches]
        self.cancel_on_error = fields.cancel_on_error
        self.merges_all = fields.merge == "all" if fields.merge else not compiler.parent.is_stageflow_file
        self.inner = self.bodies = [branch.entry for branch in branches]
        self.names = [branch.id or branch.entry for branch in branches]
        seen = set()
        for index, (name, entry) in enumerate(zip(self.names, self.inner, strict=True)):
            self.edge(f"branches[{index}]", entry)
            if name in seen:
                compiler.error(f"branches[{index}]", f"two branches have the id '{name}'")
            seen.add(name)

    def merges(self, node: Node, name: str) -> bool:
        return self.merges_all or node.writes_merge

    def run(self, context: NodeContext) -> Next:
        parent = context.as_parent()
        parent.begin_block(Progress(len(self.inner), launched=len(self.inner)))
        for index, entry in enumerate(self.inner):
            parent.spawn(self.child_place(context.place, index), entry, {}, first=False)
        return parent.await_children()

    def migrate(self, wait: Wait | None, progress: Progress | None, results: dict[str, Json]) -> None:
        if progress and progress.total != len(self.inner):
            raise LookupError("it has another number of branches")

    def child_place(self, own: Place, key: int) -> Place:
        return own.branched(f"{self.id}[{self.names[key]}]", key, own.stops | {self.next} if self.next else own.stops)

    def child_ended(self, context: ParentContext, child: Child, last: Child, ending: Ending | None) -> Next:
        context.retire(child, keep=True)
        return PARKED

    def own_fault(self, child: Child, fault: Fault) -> Fault:
        wrapped = Fault("BranchError", f"{self.id}: branch '{self.names[child.place.index]}' failed: {fault.message}")
        wrapped.where = fault.where
        return wrapped

    def child_failed(self, context: ParentContext, child: Child, fault: Fault) -> Fault | None:
        if not self.cancel_on_error:
            self.set_aside(context, child, fault)
            return None
        if cancelled := self.unfinished(context, child):
            context.emit("parallel_cancelled", {"branches": sorted(self.names[index] for index in cancelled)})
        return self.own_fault(child, fault)

    def resume(self, context: NodeContext) -> Next:
        parent, before = context.as_parent(), context.variables
        self.go_on_with_deferred(parent)
        if parent.progress.live:
            return parent.await_children()
        if failure := parent.progress.failure:
            raise failure.fault()
        branches = sorted(parent.children(), key=attrgetter("place.index"))
        merged, dropped = self._merge(before, branches)
        consumed = [name for branch in branches for name in branch.changes().dropped if name in before]
        context.write(merged, merging=[name for branch in branches for name in branch.merging])
        for name in dict.fromkeys([*(name for _, name in dropped), *consumed]):
            context.warn(dropped_change(name))
        parent.end_block()
        changes = [".".join(change) for change in dropped]
        context.emit("parallel_completed", {"merged": listed(merged), "dropped": listed(changes)})
        return self.next

    def _merge(self, before: dict[str, Json], branches: list[Child]) -> tuple[dict[str, Json], list[tuple[str, str]]]:
        """The writes that come out, and the branch and name of each change that does not."""
        merged: dict[str, Json] = {}
        writers: dict[str, str] = {}
        dropped = []
        for branch in branches:
            writer = self.names[branch.place.index]
            for name, value in branch.written().items():
                is_older = name in before and name not in branch.merging
                if is_older and equal(value, before[name]):
                    continue
                if is_older and not self.merges_all:
                    dropped.append((writer, name))
                elif name in writers:
                    raise Fault(
                        "BranchError", f"{self.id}: branches '{writers[name]}' and '{writer}' both wrote '{name}'"
                    )
                else:
                    merged[name], writers[name] = value, writer
        return merged, dropped
