"""The command that a reply tells a person to run next."""

from contextlib import suppress
from shlex import quote

from waypost.cli.narration import about_files, narrate, status_line
from waypost.cli.output import ExitCode, Reply
from waypost.client import Client, Execution, NotAllowed, Project, Step, WaypostError
from waypost.client.models import Status

STOPPED: tuple[Status, ...] = ("failed", "cancelled", "budget_exceeded")


class NextCommand:
    def __init__(self, branch: str = "", newest_version: int = 0, remedy: str = "") -> None:
        self._branch = branch_option(branch)
        self._newest_version = newest_version
        self._remedy = remedy

    def directive(self, step: Step) -> str:
        """The server words a materialize step for a model, which has other ways to the files than a person has."""
        if step.kind != "materialize":
            return step.directive
        by_hand = "Where there is no `waypost`, this fetches them within five minutes. Do not share its URL."
        return "\n\n".join(filter(None, (about_files(step.directive), step.command and f"{by_hand}\n{step.command}")))

    def for_step(self, execution: Execution, step: Step) -> str:
        target = step_target(execution.id, step.id)
        if step.attachments:
            uploads = (
                f"{'If you wish' if it.optional else 'Next'}: waypost attach {target} {quote(it.name)} PATH"
                for it in step.attachments
            )
            return "\n".join((*uploads, f"Then: waypost step {target}{self._branch} '{{...}}'"))
        return {
            "lock": decision_advice(execution.id, step.id),
            "materialize": f"Next: waypost fetch {target}{self._branch} --answer",
        }.get(step.kind, f"Next: waypost step {target}{self._branch} '{{...}}'")

    def for_status(self, execution: Execution) -> str:
        if execution.ended:
            return ""
        if execution.status == "failed":
            resume = f"waypost resume {execution.id}"
            if self._remedy:
                return f"{self._remedy}\nThen: {resume}"
            if self._newest_version > execution.workflow_version:
                return (
                    f"Next: {resume} --version {self._newest_version}\n"
                    f"That is the newest version. Without --version, version {execution.workflow_version} runs again."
                )
            return (
                f"Next: {resume}\nThat runs version {execution.workflow_version} again. "
                f"If the workflow is at fault, `waypost put` a corrected one.\nThen: {resume} --version NEW_VERSION"
            )
        if execution.status == "paused":
            return f"Next: waypost debug {execution.id}"
        if execution.needs_signal and not execution.branch_idle:
            current = f"waypost current {execution.id}{self._branch} --wait 3600"
            return f"There is nothing to answer. To wait with it: {current}"
        return f"Next: waypost current {execution.id}{'' if execution.branch_idle else self._branch}"


async def advise(client: Client, execution: Execution, branch: str = "") -> NextCommand:
    if execution.error and execution.error.name == "WorkspaceError":
        with suppress(WaypostError):  # The execution may have no project, or the key may not read it.
            if remedy := project_remedy(await client.projects.get(execution.project_id)):
                return NextCommand(branch, remedy=remedy)
    if execution.status == "failed":
        with suppress(WaypostError):  # The workflow may be deleted, and only an owner may read it or change versions.
            return NextCommand(branch, (await client.workflows.get(execution.workflow)).version)
    return NextCommand(branch)


async def report(client: Client, execution: Execution, branch: str = "") -> Reply:
    """The execution as it stands, with the command to run next."""
    code = ExitCode.EXECUTION_STOPPED if execution.status in STOPPED else ExitCode.OK
    return Reply(execution, narrate(execution, await advise(client, execution, branch)), code)


async def report_decision(client: Client, execution: Execution, approved: bool) -> Reply:
    """An approver's key cannot follow the execution, so it is sent back to its inbox."""
    reply = await report(client, execution)
    if execution.steps or await may_follow(client, execution.id):
        return reply
    decision = f"{'Approved' if approved else 'Rejected'}{' before' * execution.replayed}."
    return Reply(execution, f"{decision}\n{status_line(execution)}\n\nNext: waypost inbox", reply.code)


async def may_follow(client: Client, execution_id: str) -> bool:
    try:
        await client.get(execution_id)
    except NotAllowed:
        return False
    except WaypostError:  # The command's own call is committed, so no later trouble may hide it.
        pass
    return True


def project_remedy(project: Project) -> str:
    """The command that mends the project's last failure, if there is one."""
    if project.last_failure and project.last_failure.reason == "WORKSPACE_NOT_CONFIRMED":
        return "Next: run `waypost projects confirm` on the runner's machine."
    return ""


def decision_advice(execution_id: str, step_id: str) -> str:
    return f"Next: waypost approve {step_target(execution_id, step_id)}   (or add --reject)"


def step_target(execution_id: str, step_id: str) -> str:
    return f"{quote(execution_id)} --step {quote(step_id)}"


def branch_option(branch: str) -> str:
    return f" --branch {quote(branch)}" if branch else ""
