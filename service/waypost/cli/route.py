"""The nodes through which an execution has passed, as its events and its history tell."""

from waypost.client import Client, Execution
from waypost.engine.graph import Graph, Workflow, in_branch


async def nodes_taken(client: Client, execution: Execution, workflow: Workflow) -> set[tuple[str, str]]:
    """The graph's name and the id of each node, without those that only undone work has reached."""
    taken = set()
    for session_id, node_id in await _visits(client, execution):
        graph: Graph | None = workflow.root
        path = session_id.removeprefix(execution.id)
        while graph:
            if graph.nodes[graph.entry].type == "start":  # It is the one node that has no event.
                taken.add((graph.name, graph.entry))
            if not path:
                taken.add((graph.name, node_id))
                break
            callers = [id for id in graph.nodes if f"{path}:".startswith(f":{id}:")]
            if (caller := max(callers, key=len, default=None)) is None:
                break
            taken.add((graph.name, caller))
            graph, path = graph.nodes[caller].callee, path.removeprefix(f":{caller}")
    return taken


async def _visits(client: Client, execution: Execution) -> set[tuple[str, str]]:
    """Session and node. Only steps and tasks are marked as undone, so other work shares the fate of those before it."""
    is_undone = {entry.sequence: entry.undone async for entry in client.history(execution.id)}
    visits, undone_branches = set(), set[str]()
    async for event in client.watch(execution.id, until=execution.sequence):
        if event.type == "session_rewound":
            undone_branches.clear()
        # A map tells of its items in its own branch, though each event belongs to one item.
        elif event.node_id and not event.type.startswith("map_item_"):
            follows = (in_branch(it, event.branch) or in_branch(event.branch, it) for it in undone_branches)
            if is_undone[event.sequence] if event.sequence in is_undone else any(follows):
                undone_branches.add(event.branch)
            else:
                visits.add((event.session_id, event.node_id))
    return visits
