"""Small builders of workflow definitions."""

from itertools import pairwise


def declare(type, **keywords):
    """A registry entry."""
    return {"type": type, "description": "A variable", **keywords}


def chain(*nodes):
    """The nodes, each leading to the one after it."""
    return [node | {"next": after["id"]} for node, after in pairwise(nodes)] + [nodes[-1]]


def flow(*nodes, registry=None, result=None, extra=(), **document):
    """A directive graph: start, the nodes in a row, end. `extra` nodes stand outside the row."""
    end = {"id": "end", "type": "end"} | ({"finalOutput": result} if result else {})
    declared = {} if registry is None else {"variableRegistry": registry}
    return {"nodes": [*chain({"id": "start", "type": "start"}, *nodes, end), *extra], **declared, **document}


def pipeline(*nodes, extra=(), **document):
    """A pipeline graph: the nodes in a row. `extra` nodes, such as bodies and branches, stand outside the row."""
    return {"entry": nodes[0]["id"], "nodes": [*chain(*nodes), *extra], **document}


def ask(id="ask", directive="Do it.", answer=None, **fields):
    """An agent step. `answer` maps each field of its answer, all of them required, to a type."""
    node = {"id": id, "type": "agent-directive", "directive": directive}
    if answer:
        properties = {name: {"type": type} for name, type in answer.items()}
        node["inputSchema"] = {"type": "object", "properties": properties, "required": list(answer)}
    return node | fields


def deliver(files, id="deliver", base="ws", **fields):
    """A materialize step. `files` maps a path to a registry name, or to None for an empty file."""
    entries = [{"path": path} | ({"from": name} if name else {"content": ""}) for path, name in files.items()]
    return {"id": id, "type": "materialize", "basePath": base, "files": entries, **fields}


def delivering(destination):
    """A graph that delivers a text, `rules.md`, and an empty file, `plans/.keep`."""
    step = deliver({"rules.md": "rules", "plans/.keep": None}, base=str(destination))
    return flow(step, registry={"rules": declare("string", default="Будь добр.\n")})


def stage(id, name, const=None, vars=None, **fields):
    return {"id": id, "type": "stage", "stage": name, "arguments": {"const": const or {}, "vars": vars or {}}, **fields}


def assign(id, variable, cel, **fields):
    return stage(id, "SetValueStage", {"value.$": cel}, outputs={"value": variable}, **fields)


def fail(id="boom", message="boom", **fields):
    return stage(id, "FailStage", {"message": message}, **fields)


def sleep(id, seconds, **fields):
    return stage(id, "SleepStage", {"seconds": seconds}, **fields)


def call(id, child, **fields):
    return {"id": id, "type": "subpipeline", "subpipeline_id": child, **fields}


def each(id, items, body, **fields):
    return {"id": id, "type": "map", "items": items, "body": body, **fields}


def fork(id, *branches, **fields):
    return {"id": id, "type": "parallel", "branches": list(branches), **fields}


def guard(id, body, handler, errors=("*",), result_var=None, **fields):
    caught = {"error_equals": list(errors), "next": handler} | ({"result_var": result_var} if result_var else {})
    return {"id": id, "type": "try", "body": body, "except": [caught], **fields}


def terminal(*artifacts, id="done", **fields):
    return {"id": id, "type": "terminal", "artifacts": list(artifacts), **fields}


def compare(path, operator, right):
    """A structured condition on one path."""
    return {"operator": operator, "left": {"contextPath": path}, "right": right}


def teleport(id="redo", to="end", **fields):
    """A teleport node, for `extra`."""
    return ask(id, "Start over.", type="teleport", hint=f"Use {id}", connections={"success": to}) | fields


def subgraph(id, graph_id, inputs=None, outputs=None, **fields):
    mappings = {"inputMapping": inputs or {}, "outputMapping": outputs or {}}
    return {"id": id, "type": "subgraph", "graphId": graph_id, **mappings, **fields}


def calculate(id, *statements, **fields):
    return {"id": id, "type": "expression", "expressions": list(statements), **fields}


def lock(id="gate", reason="May I?", **fields):
    return {"id": id, "type": "lock", "reason": reason, **fields}


def notify(id="tell", message="Hello", **fields):
    return {"id": id, "type": "user-notification", "message": message, **fields}


def write_note(key, source, id="save", **fields):
    return {"id": id, "type": "write-note", "key": key, "source": source, **fields}


def read_notes(id="read", **fields):
    """Stores what it finds as `found`."""
    return {"id": id, "type": "read-note", "outputVariable": "found", **fields}
