"""The checks of whole graphs: their flow, and the names that they read.

They run when a definition is validated or put, and never when a stored version is loaded. So they may become stricter,
and nothing that a run needs may be computed here.
"""

from collections.abc import Container, Mapping, Sequence

from waypost.definition.behaviour import Behaviour, behaviours_of
from waypost.definition.clashes import check_hidden_variables, check_replaced_variables, check_unrendered_tags
from waypost.definition.compilation import Compilation
from waypost.definition.delivered import check_delivered
from waypost.definition.graphs import GraphBuilder, Source
from waypost.definition.misspelt import FieldCheck
from waypost.definition.topology import Topology
from waypost.definition.unset import SYSTEM_NAMES, UnsetCheck
from waypost.languages.faults import SourceError, shorten
from waypost.nodes.agent_directive import AgentDirective
from waypost.nodes.blocks import Block, dropped_change
from waypost.nodes.compiling import NodeCompiler

_WORK_FOR_A_PART, _SEARCH_FOR_A_PART = 20, 2


def check_document(builders: Sequence[GraphBuilder], sources: Sequence[Source]) -> None:
    """The first builder is the root's. `sources` includes the children that nothing calls, which have no builder."""
    root = builders[0]
    known_anywhere: set[str] = set()
    for builder in builders:
        known = known_names(builder)
        known_anywhere |= known
        explained = check_delivered(builder)
        check_names(builder, known, explained)
        behaviours = behaviours_of(builder)
        check_replaced_variables(builder, behaviours)
        if not builder.graph.lenient:
            check_hidden_variables(builder)
            check_unrendered_tags(builder, known)
        check_reads(builder, behaviours, known - explained)
        if builder.whole:
            check_flow(builder)
            check_dropped_changes(builder)
    for builder in builders:
        if builder.has_registry:
            check_defaults(builder, known_anywhere)
    if root.whole:
        check_steps(root)
    check_runtime_policy(root)
    called = {builder.source for builder in builders}
    _check_uncalled(root.compilation, sources, called)
    _check_depth(root, len(called) - 1)


def check_flow(builder: GraphBuilder) -> None:
    nodes, topology, entry = builder.nodes, builder.topology, builder.graph.entry
    cycle = builder.pipeline_cycle
    if cycle and not builder.policy.allow_cycles:
        path = shorten(" -> ".join(cycle), 300)
        builder.report("error", cycle[0], "next", f"the cycle {path} needs `allow_cycles` in the workflow's policy")
    if not nodes[entry].pipeline and nodes[entry].opens_graph and not any(node.closes_graph for node in nodes.values()):
        builder.report("error", "", "nodes", "the graph has no end or terminal node")
    _check_open_edges(builder)

    reached = topology.reach([entry, *builder.graph.teleports])
    for id in nodes:
        if id not in reached:
            builder.report("warning", id, "id", "no path leads to this node")
    exits = [id for id, node in nodes.items() if node.ends_path]
    taken = {id: {to for label, to in node.edges if label not in node.never_taken} for id, node in nodes.items()}
    live = Topology(taken, builder.compilation.work) if any(node.never_taken for node in nodes.values()) else topology
    trapped = reached - live.reach(exits, backwards=True)
    if loop := live.cycle({id: None for id in nodes if id in trapped}):
        builder.report("warning", loop[0], "connections", f"the loop {shorten(' -> '.join(loop), 300)} has no way out")


def _check_open_edges(builder: GraphBuilder) -> None:
    if not any(compiler.open_edges for compiler in builder.compilers.values()):
        return
    enclosed: set[str] = set()
    for id, node in builder.nodes.items():
        if node.inner:
            enclosed |= builder.topology.reach(node.inner, (id, node.next))
    for id, compiler in builder.compilers.items():
        for name in compiler.open_edges if id not in enclosed else ():
            is_main = name == builder.nodes[id].main_edge
            field = "next" if is_main and not builder.graph.lenient else f"connections.{name}"
            also = ", which `next` can give" if is_main and field != "next" else ""
            compiler.error(field, f"it leads nowhere: outside a region or a branch, this edge needs a target{also}")


def check_steps(builder: GraphBuilder) -> None:
    """Refuse a root graph whose shortest path takes more steps than its policy allows."""
    limit = builder.policy.limits.counters.get("steps")
    ends = {id for id, node in builder.nodes.items() if not node.edges}
    fewest = builder.topology.distance(builder.graph.entry, ends)
    if limit is not None and fewest is not None and fewest > limit:
        builder.report(
            "error", "", "nodes", f"the shortest path takes {fewest} steps, and the policy's limit is {limit}"
        )


def known_names(builder: GraphBuilder) -> set[str]:
    known = builder.declared | builder.nodes.keys() | builder.source.broken_words | SYSTEM_NAMES
    # In a graph with no registry of its own, assigning a name declares it.
    return known if builder.has_registry else known.union(*(compiler.writes for _, compiler in builder.compiled))


def check_names(builder: GraphBuilder, known: set[str], explained: set[str]) -> None:
    """The `explained` names have had a better warning."""
    for _, compiler in builder.compiled:
        for read in compiler.reads:
            for name in () if read.may_be_input and builder.takes_any_input else sorted(read.names - known):
                if (is_error := read.strict and builder.has_registry) or name not in explained:
                    report = compiler.error if is_error else compiler.warn
                    report(read.field, f"{shorten(name)!r} is not declared{builder.hint(name, known)}")


def check_defaults(builder: GraphBuilder, known: set[str]) -> None:
    """A string default is a file body or a fragment, and a child may use it with names of its own."""
    assert builder.declarations.registry
    for entry, text in builder.declarations.registry.texts.items():
        field = f"variableRegistry.{shorten(entry)}.default"
        NodeCompiler(builder, "").warn_of_moira_tools(field, text.source)
        NodeCompiler(builder, "").check_playbooks(field, text)
        for name in sorted(text.names - known) if builder.source.intact else ():
            builder.report("error", "", field, f"{shorten(name)!r} is not declared{builder.hint(name, known)}")


def check_reads(builder: GraphBuilder, behaviours: Mapping[str, Behaviour], known: set[str]) -> None:
    """Check the fields that are read, and that what is read has been set."""
    compilers = builder.compilers.values()
    size = sum(1 + len(node.edges) for node in builder.nodes.values()) + len(builder.registry)
    size += sum(len(it.writes) + len(it.mentions) + len(it.reads) for it in compilers)
    builder.compilation.path_work.allow(_WORK_FOR_A_PART * size)
    builder.compilation.search_work.allow(_SEARCH_FOR_A_PART * size)
    try:
        FieldCheck(builder, behaviours).run()
        is_complete = UnsetCheck(builder, behaviours, known).run()
    except SourceError:
        is_complete = False
    if not is_complete:
        problem = "the search for unset variables and misspelt fields reached its limit, so it may have missed some"
        builder.report("warning", "", "nodes", f"{problem}; mend those it found, or move a part into a subpipeline")


def check_dropped_changes(builder: GraphBuilder) -> None:
    """Warn of a write in a branch that is lost at the merge, because every path to the block has set the variable."""
    blocks = {id: node for id, node in builder.nodes.items() if isinstance(node, Block)}
    if not blocks:
        return
    graph, compilers = builder.graph, builder.compilers
    names = {name for compiler in compilers.values() for name in compiler.writes}
    bits = {name: 1 << number for number, name in enumerate(names)}
    written = {
        id: 0 if id in blocks else sum(bits[name] for name in compiler.writes) for id, compiler in compilers.items()
    }
    unset_at_first = sum(bits[name] for name in names.difference(graph.defaults, graph.required))
    unset = builder.topology.inflow({graph.entry: unset_at_first}, written, clears=True)
    for id in blocks.keys() & unset.keys():
        for inner in sorted(builder.topology.reach(blocks[id].inner, (id, blocks[id].next))):
            for name in sorted(compilers[inner].writes):
                if not bits[name] & unset[id] and not blocks[id].merges(builder.nodes[inner], name):
                    compilers[inner].warn("", f"in '{id}', {dropped_change(name)}")


def check_runtime_policy(builder: GraphBuilder) -> None:
    """`runtimePolicy` has no effect here, but what it names must exist."""
    writes = (builder.source.fields.runtimePolicy or {}).get("externalVariableWrites")
    for name, rule in writes.items() if isinstance(writes, dict) else ():
        field = f"runtimePolicy.externalVariableWrites.{shorten(name)}"
        if name not in builder.registry:
            builder.report("error", "", field, f"{shorten(name)!r} is not in the registry")
        ids = rule.get("allowedNodeIds") if isinstance(rule, dict) else None
        for id in map(str, ids) if isinstance(ids, list) and builder.source.intact else ():
            if not isinstance(builder.nodes.get(id), AgentDirective):
                builder.report("error", "", field, f"{shorten(id)!r} is not an agent-directive node")


def _check_uncalled(compilation: Compilation, sources: Sequence[Source], called: Container[Source]) -> None:
    """A child that nothing calls is not compiled, but the policy's lists hold for it too."""
    stages, types = compilation.policy.stages, compilation.policy.node_types
    all_read = all(source.intact for source in sources)
    for source in sources:
        if source in called:
            continue
        if all_read:  # Otherwise its caller may be a node that could not be read.
            compilation.report("warning", "", source.path.rstrip("."), "no node calls this subpipeline")
        for _, fields in source.nodes:
            for field, name, allowed in (
                ("type", fields.type, types),
                ("stage", getattr(fields, "stage", ""), stages),
            ):
                if name and allowed is not None and name not in allowed:
                    compilation.report(
                        "error", fields.id, f"{source.path}{field}", f"the policy does not allow '{name}'"
                    )


def _check_depth(root: GraphBuilder, children: int) -> None:
    """Look for a chain of calls through distinct children that is longer than the limit. The search may give up,
    since the running budget catches what it misses."""
    limit = root.policy.limits.gauges.depth
    if limit is None or children <= limit:
        return
    chain: dict[Source, None] = {}
    stack = [iter(root.callees)]
    for _ in range(100_000):
        callee = next(stack[-1], None)
        if callee is None:
            stack.pop()
            if not stack:
                return
            chain.popitem()
        elif callee.source not in chain:
            chain[callee.source] = None
            stack.append(iter(callee.callees))
            if len(chain) > limit:
                calls = shorten(" -> ".join(source.name for source in chain), 300)
                problem = f"the calls {calls} nest {len(chain)} deep, and the policy's depth is {limit}"
                root.report("error", "", "subpipelines", problem)
                return
