"""`stage`: runs a built-in stage at once, or opens a task for a backend worker."""

from collections.abc import Collection
from functools import lru_cache
from hashlib import blake2b

from msgspec import Raw, Struct

from waypost.engine.budget import whole
from waypost.engine.graph import PARKED, Next, NodeContext
from waypost.engine.waits import Task, TaskResult, Terms, WaitKind
from waypost.languages.cel import Allowance, Expression, compile_cel
from waypost.languages.faults import Fault, shorten
from waypost.languages.types import describe
from waypost.languages.values import MIB, Json, encode
from waypost.nodes.attachments import Attachments, compile_attachments
from waypost.nodes.base import Retried, Text, WorkflowNode, paired
from waypost.nodes.compiling import NodeCompiler
from waypost.nodes.outputs import COMPUTED, Outputs, OutputsField
from waypost.stages.builtin import BUILTIN
from waypost.stages.contract import Contract, Doubtful, Log, Sleep, breach, fits
from waypost.stages.registered import Limits


class Arguments(Struct, forbid_unknown_fields=True):
    const: dict[str, Json] = {}
    vars: dict[str, str] | list[str] = {}


class StageFields(Retried, kw_only=True):
    stage: Text
    arguments: Arguments | None = None
    outputs: OutputsField = {}
    attachments: Attachments = {}
    consume: list[str] = []


class Stage(WorkflowNode[StageFields]):
    fields = StageFields
    pipeline = yields = True
    wait_kind = WaitKind.TASK

    def compile(self, fields: StageFields, compiler: NodeCompiler) -> None:
        self.named = _named(fields.stage)
        self.consume: Collection[str] = dict.fromkeys(fields.consume) or ()
        self.registered = compiler.parent.stage(fields.stage, compiler)
        self.builtin = BUILTIN.get(fields.stage)
        known = self.builtin or self.registered
        self.contract = known.contract if known else Contract(fields.stage, {}, {}, open_arguments=True)
        declared = self.contract.outputs
        self.outputs = Outputs(fields.outputs, declared if declared and "*" not in declared else None, compiler)
        self.attachments = compile_attachments(fields.attachments, compiler)
        if self.attachments and self.builtin:
            compiler.error("attachments", "a built-in stage returns no files")
        self._compile_arguments(fields.arguments or Arguments(), compiler)
        self._check_types(compiler)
        reserve = self.registered.reserve if self.registered else {}
        self.reserve = {meter: compile_cel(source) for meter, source in reserve.items()}
        limits = (self.registered and self.registered.limits) or Limits()
        self.limit_key = compile_cel(limits.concurrency_key or "0") if limits.concurrency else None

    def _compile_arguments(self, arguments: Arguments, compiler: NodeCompiler) -> None:
        self.literals: dict[str, Json] = {}
        """Every argument, in order; those that are not literal hold None."""
        computed: dict[str, Expression] = {}
        copied: dict[str, str] = {}
        references = paired(arguments.vars)
        for bucket, pairs in (("const", arguments.const), ("vars", references)):
            for key, value in pairs.items():
                name, field = key.removesuffix(COMPUTED), f"arguments.{bucket}.{key}"
                self.literals[name] = value if bucket == "const" and name == key else None
                computed.pop(name, None)
                copied.pop(name, None)
                if name != key and not isinstance(value, str):
                    compiler.error(field, "a key that ends in .$ needs an expression")
                elif name != key:
                    computed[name] = compiler.cel(field, value)
                elif bucket == "vars":
                    copied[name] = value
                if not self.contract.open_arguments and name not in self.contract.arguments:
                    hint = compiler.parent.hint(name, self.contract.arguments)
                    compiler.warn(field, f"{self.contract.name} has no argument {shorten(name)!r}{hint}")
        self.computed, self.copied = tuple(computed.items()), tuple(copied.items())
        compiler.copies("arguments.vars", copied.values())
        if self.builtin:
            constants = {
                name: value for name, value in self.literals.items() if name not in computed and name not in copied
            }
            for doubt in (compiler.compile("arguments.const", self.builtin.check, constants) or [])[:10]:
                compiler.warn("arguments.const.condition", doubt)

    def _check_types(self, compiler: NodeCompiler) -> None:
        contract, types = self.contract, compiler.parent.types
        for name, argument in contract.arguments.items():
            if argument.required and name not in self.literals:
                compiler.warn("arguments", f"{contract.name} needs the argument '{name}', so the node will fail")
        given = [
            (variable, name, contract.arguments[name].kind)
            for name, variable in self.copied
            if name in contract.arguments
        ]
        taken = [
            (variable, name, contract.outputs[name])
            for variable, name, _ in self.outputs.pairs
            if name in contract.outputs
        ]
        for field, pairs in (("arguments.vars", given), ("outputs", taken)):
            for variable, name, kind in pairs:
                if variable in types and not types[variable].overlaps(kind):
                    problem = (
                        f"'{variable}' is declared {types[variable].text}, and {contract.name}'s '{name}' is {kind}"
                    )
                    compiler.error(f"{field}.{name}", problem)

    def run(self, context: NodeContext) -> Next:
        values, arguments = context.variables, self.literals.copy()
        if self.computed:
            allowance = Allowance()
            for name, expression in self.computed:
                arguments[name] = expression.evaluate({"vars": values}, allowance)
        for name, variable in self.copied:
            arguments[name] = values.get(variable)
        if self.builtin is None:
            return self._open_task(context, arguments)
        try:
            output = self.builtin.run(arguments)
        except Fault as fault:
            context.emit("stage_started", self.named)
            raise self._failed(context, fault) from None
        if type(output) is not dict:
            if not isinstance(output, Doubtful):
                return self._take_effect(context, output)
            for warning in sorted(output.warnings):
                context.warn(warning)
            output = output.output
        context.emit_both("stage_started", "stage_completed", self.named)
        return self._store(context, output)

    def _store(self, context: NodeContext, output: dict[str, Json]) -> Next:
        writes = self.outputs.resolve(output, context.variables)
        if self.attachments:
            writes |= context.attached
        if self.consume:
            writes = {name: value for name, value in writes.items() if name not in self.consume}
        context.write(writes, self.consume)
        return self.next

    def _failed(self, context: NodeContext, fault: Fault) -> Fault:
        context.emit("stage_failed", self.named | {"error": fault.message})
        return fault

    def _complete(self, context: NodeContext, output: dict[str, Json]) -> Next:
        context.emit("stage_completed", self.named)
        return self._store(context, output)

    def _take_effect(self, context: NodeContext, effect: Json) -> Next:
        if isinstance(effect, Sleep) and effect.seconds:
            if not context.take_slot():
                return PARKED
            context.emit("stage_started", self.named)
            return context.sleep(effect.seconds)
        context.emit("stage_started", self.named)
        if isinstance(effect, Log):
            if _size(effect.payload) > MIB:
                raise self._failed(context, breach("the arguments of a log event pass the limit of 1 MiB"))
            context.emit("log", effect.payload)
        return self._complete(context, {})

    def expire(self, context: NodeContext) -> Next:
        return self._complete(context, {})

    # A worker's task.

    def _open_task(self, context: NodeContext, arguments: dict[str, Json]) -> Next:
        stage = self.registered
        assert stage
        if _size(arguments) > MIB:
            raise breach(f"{self.id}: the arguments of a task pass the limit of 1 MiB")
        for name, argument in self.contract.arguments.items():
            if name not in arguments and argument.required:
                raise breach(f"{self.id}: {self.contract.name} needs the argument '{name}'")
            value = arguments.get(name)
            if (argument.required or value is not None) and not fits(argument.kind, value):
                raise breach(f"{self.id}: the argument '{name}' must be {argument.kind}, and is {describe(value)}")
        reserved = {meter: expression.evaluate({"args": arguments}) for meter, expression in self.reserve.items()}
        if not all(fits("number", amount) and amount >= 0 for amount in reserved.values()):
            raise breach(f"{self.id}: a reservation must be a number that is not negative")
        if not context.take_slot():
            return PARKED
        limits, key = stage.limits or Limits(), None
        if self.limit_key:
            key = blake2b(encode(self.limit_key.evaluate({"args": arguments})), digest_size=16).digest()
        leases = (stage.max_deliveries, stage.lease_seconds, stage.timeout_seconds)
        terms = Terms(*leases, limits.max_wait_seconds or None, key, limits.concurrency or None)
        return context.open_task(Task(self.contract.name, Raw(encode(arguments)), terms), reserved)

    def resume(self, context: NodeContext) -> Next:
        result = context.resume_value
        assert type(result) is TaskResult
        if result.reserved is None:  # Only storing the outputs failed, and a Resume repeats just that.
            return self._store(context, result.outputs)
        fault = Fault(*result.error) if result.error else self._broken_promise(result.outputs)
        if fault and result.timed_out:
            context.emit("stage_timeout", self.named)
        elif fault:
            self._failed(context, fault)
        reserved, result.reserved = result.reserved, None
        if fault:
            context.restart_attempt()
        self._charge(context, result.charges, reserved)
        if fault:
            raise fault
        return self._complete(context, result.outputs)

    def _broken_promise(self, outputs: dict[str, Json]) -> Fault | None:
        """What a worker left out or mistyped of its fields. A Resume then asks a worker again."""
        declared = self.contract.outputs
        for _, field, _ in self.outputs.pairs:
            if field and field not in outputs:
                return self.outputs.missing(field, outputs)
        for field, kind in declared.items():
            if outputs.get(field) is not None and not fits(kind, outputs[field]):
                return Fault(
                    "StageOutputError", f"{self.id}: '{field}' must be {kind}, and is {describe(outputs[field])}"
                )
        return None

    def _charge(self, context: NodeContext, charges: dict[str, float], reserved: dict[str, float]) -> None:
        if charges:
            context.emit("stage_charged", self.named | {meter: whole(n) for meter, n in charges.items()})
        for meter, amount in charges.items():
            context.charge(meter, amount - reserved.get(meter, 0))


@lru_cache(maxsize=256)
def _named(stage: str) -> dict[str, Json]:
    """The payload of a stage's events. Its nodes share one, since a long chain's time goes to fetching memory."""
    return {"stage": stage}


def _size(arguments: dict[str, Json]) -> int:
    """Bytes of JSON, counted no further than the limit."""
    size = 1
    for name, value in arguments.items():
        size += len(encode(name)) + len(encode(value)) + 2
        if size > MIB:
            break
    return size
