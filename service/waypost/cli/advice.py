"""The command that a reply tells a person to run next."""

from shlex import quote

from waypost.client import Execution, Step


class NextCommand:
    def __init__(self, branch: str = "") -> None:
        self._branch = branch_option(branch)

    def for_step(self, execution: Execution, step: Step) -> str:
        target = f"{execution.id} --step {quote(step.id)}"
        return {
            "lock": f"Next: waypost approve {target}   (or add --reject)",
            "materialize": f"Next: waypost fetch {target}{self._branch}\nThen: waypost step {target}{self._branch}",
        }.get(step.kind, f"Next: waypost step {target}{self._branch} '{{...}}'")

    def for_status(self, execution: Execution) -> str:
        if execution.ended:
            return ""
        if execution.status == "failed":
            resume = f"waypost resume {execution.id}"
            return (
                f"Next: {resume}\nThat runs version {execution.workflow_version} again. "
                f"If the workflow is at fault, `waypost put` a corrected one.\nThen: {resume} --version NEW_VERSION"
            )
        command = "debug" if execution.status == "paused" else "watch"
        return f"Next: waypost {command} {execution.id}"


def branch_option(branch: str) -> str:
    return f" --branch {quote(branch)}" if branch else ""
