"""`map`: runs its body once for each item, in turn or side by side, and collects what the iterations wrote."""

from itertools import repeat
from typing import Literal

from msgspec import Struct

from waypost.engine.graph import PARKED, Child, Ending, Next, Node, NodeContext, ParentContext, Place
from waypost.engine.progress import Progress
from waypost.engine.waits import Wait
from waypost.languages.faults import Fault, shorten
from waypost.languages.paths import MISSING
from waypost.languages.types import describe
from waypost.languages.values import Json, equal
from waypost.nodes.base import Text, listed, paired
from waypost.nodes.blocks import Block, BlockFields, dropped_change
from waypost.nodes.compiling import NodeCompiler

_ITEMS = "items"  # In `results`, beside an entry for the index of each iteration that has ended.
_NO_STOPS: frozenset[str] = frozenset()
_BATCH = 32
"""A wider parallel map begins with one frame, and gains so many whenever those that it has do not keep up. So quick
iterations share a few frames, and those that wait all get their own."""


class MapFields(BlockFields, kw_only=True):
    items: Text
    body: Text
    item_var: str = "item"
    index_var: str | None = None
    collect: dict[str, str] | list[str] = {}
    mode: Literal["sequential", "parallel"] = "sequential"


class _Item(Struct, gc=False):
    """An event's payload."""

    index: int


class Map(Block[MapFields]):
    fields = MapFields

    def compile(self, fields: MapFields, compiler: NodeCompiler) -> None:
        self.items, self.body, self.mode = compiler.cel("items", fields.items), fields.body, fields.mode
        self.item_var, self.index_var, self.cancel_on_error = fields.item_var, fields.index_var, fields.cancel_on_error
        self.collect = paired(fields.collect)
        self.collected = listed(set(self.collect.values()))
        self.in_turn = fields.mode == "sequential"
        self.uncollected: list[str] = []
        self.inner = self.bodies = [fields.body]
        self.edge("body", fields.body)
        compiler.binds("item_var", [self.item_var], identifiers=True)
        compiler.binds("index_var", [] if self.index_var is None else [self.index_var], identifiers=True)
        compiler.binds("collect", [*self.collect, *self.collect.values()], identifiers=True)
        if self.item_var == self.index_var:
            compiler.error("index_var", f"`item_var` and `index_var` are both '{self.item_var}'")

    def link(self, compiler: NodeCompiler) -> None:
        region = compiler.parent.region(self.id, self.body)
        if not region:
            compiler.error("body", f"the body is empty: '{self.body}' is the map itself, or comes after it")
        own = {self.item_var, self.index_var or self.item_var}
        written = compiler.parent.written(region) | own
        self.uncollected = sorted(written - region - own - self.collect.keys())
        for inside, outside in self.collect.items():
            if inside not in written:
                hint = "; write {inside: outside}" if outside in written else compiler.parent.hint(inside, written)
                compiler.warn("collect", f"the body never writes {shorten(inside)!r}{hint}")
        for id in sorted(region):
            for label, target in compiler.parent.graph.nodes[id].edges:
                if target not in region:
                    problem = f"the edge to '{target}' leaves the body of the map '{self.id}'; end the path instead"
                    compiler.parent.report("error", id, label, problem)

    def merges(self, node: Node, name: str) -> bool:
        return name not in self.uncollected

    def run(self, context: NodeContext) -> Next:
        items = self.items.evaluate({"vars": context.variables})
        if not isinstance(items, list):
            raise Fault("TypeCheckError", f"{self.id}: `items` must give a list, and gave {describe(items)}")
        context.charge("iterations", len(items))
        if self.item_var in self.checks or self.index_var in self.checks:
            for index in range(len(items)):  # Before any iteration has had an effect.
                context.check_types(self._seed(items, index))
        context.as_parent().begin_block(Progress(len(items)), {_ITEMS: items})
        context.emit("map_started", {"items": len(items), "mode": self.mode, "body": self.body})
        return self.resume(context)

    def resume(self, context: NodeContext) -> Next:
        parent = context.as_parent()
        progress = parent.progress
        self.go_on_with_deferred(parent)
        left = 0 if progress.deferred else progress.total - progress.launched
        if left and not self.in_turn:
            if progress.launched == progress.seen or not progress.live:  # Or else the frames it has are keeping up.
                is_trial = not progress.launched and progress.total > _BATCH
                for _ in range(1 if is_trial else min(_BATCH, left)):
                    self._launch(parent, progress, None)
            progress.seen = progress.launched
            return parent.give_way()
        if left and not progress.live:
            self._launch(parent, progress, None)
        if progress.live:
            return parent.await_children()
        if progress.failure:
            raise progress.failure.fault()
        return self._collect(parent, progress.total)

    def migrate(self, wait: Wait | None, progress: Progress | None, results: dict[str, Json]) -> None:
        for index, collected in results.items():
            if index != _ITEMS and (lacking := self.collect.keys() - collected.keys()):
                raise LookupError(f"iteration {index} has ended, and did not collect '{min(lacking)}'")

    def child_place(self, own: Place, key: int) -> Place:
        return own.branched(f"{self.id}[{key}]", key, _NO_STOPS)

    def child_ended(self, context: ParentContext, child: Child, last: Child, ending: Ending | None) -> Next:
        progress, index = context.progress, child.place.index
        context.emit("map_item_completed", _Item(index))
        if self.collect:
            written, collected = child.written(), {}  # A value from before the map is no result of this iteration.
            for name in self.collect:
                if name not in written:
                    self.set_aside(context, child, self._hole(index, name))
                    return PARKED
                collected[name] = written[name]
            context.keep_result(str(index), collected)
        for name in self.uncollected:
            before = context.variables
            if name in before and not equal(before[name], child.variables.get(name, MISSING)):
                context.warn(dropped_change(name))
        if progress.launched < progress.total and not progress.deferred:
            self._launch(context, progress, child)
        else:
            context.retire(child, keep=False)
        return PARKED

    def child_failed(self, context: ParentContext, child: Child, fault: Fault) -> Fault | None:
        if self.cancel_on_error and (cancelled := self.unfinished(context, child)):
            context.emit("map_cancelled", {"items": cancelled})
        context.emit("map_item_failed", {"index": child.place.index, "error": fault.message, "type": fault.name})
        if self.cancel_on_error:
            return fault
        self.set_aside(context, child, fault)
        return None

    def child_terminated(self, context: ParentContext, child: Child) -> None:
        context.emit("map_item_completed", _Item(child.place.index))

    def _seed(self, items: list[Json], index: int) -> dict[str, Json]:
        return {self.item_var: items[index], self.index_var: index} if self.index_var else {self.item_var: items[index]}

    def _launch(self, context: ParentContext, progress: Progress, ended: Child | None) -> None:
        """Begin the next item, in the frame of one that has just ended if there is one."""
        index = progress.launched
        place, seed = self.child_place(context.place, index), self._seed(context.results[_ITEMS], index)
        if ended:
            context.respawn(ended, place, self.body, seed, self.in_turn or progress.live == 1)
        else:
            context.spawn(place, self.body, seed, self.in_turn)
        progress.launched = index + 1
        context.emit("map_item_started", _Item(index))

    def _collect(self, context: ParentContext, total: int) -> Next:
        rows = list(map(context.results.get, map(str, range(total)), repeat({}))) if self.collect else []
        try:
            writes = {outside: [row[inside] for row in rows] for inside, outside in self.collect.items()}
        except KeyError as hole:  # A migration gave the map its first `collect` after some iterations had ended.
            name = hole.args[0]
            raise self._hole(next(index for index, row in enumerate(rows) if name not in row), name) from None
        context.write(writes)
        context.end_block()
        context.emit("map_completed", {"items": total, "collected": self.collected})
        return self.next

    def _hole(self, index: int, name: str) -> Fault:
        return Fault("StageOutputError", f"{self.id}: iteration {index} did not write '{name}', which `collect` needs")
