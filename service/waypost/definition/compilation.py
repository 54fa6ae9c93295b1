"""What all the graphs of one document share while it is compiled, and what becomes of the problems that they find."""

from collections.abc import Collection, Mapping
from math import inf

from waypost.definition.issues import Issue, Issues
from waypost.definition.topology import MAX_WORK, PATH_WORK, Work
from waypost.engine.policy import Policy
from waypost.errors import NextAction
from waypost.languages.faults import SourceError, suggest
from waypost.materialize.stored import Sources
from waypost.nodes.compiling import Severity
from waypost.nodes.playbooks import Playbooks
from waypost.stages.registered import RegisteredStage


class Compilation:
    """With `issues` it lints: it collects every problem, and applies the limits on a definition's size.

    With None it loads a stored version. That passed the checks of the release which stored it, so no check or limit
    applies again, and only a part that cannot be compiled stops it.
    """

    def __init__(
        self,
        issues: Issues | None,
        policy: Policy,
        registered: Mapping[str, RegisteredStage] | None,
        sources: Sources | None,
    ) -> None:
        self.sources, self.playbooks = sources, Playbooks(sources)
        self.policy, self.registered = policy, registered
        self.lints = issues is not None
        self.work = Work(MAX_WORK if self.lints else inf)
        self.path_work, self.search_work = Work(PATH_WORK), Work(PATH_WORK)
        """To lay out paths, and to search them. Each graph adds to both by its size. Running out is a warning."""
        self.document_id = self.default_queue = ""
        self.root_entry: str | None = None
        self.is_stageflow_file = True
        """It has no `inputs` and only pipeline nodes, so StageFlow may have saved it."""
        self.stages: set[str] = set()
        self.nodes_in_error: set[str] = set()
        self._issues = issues
        self._hints_left = 20_000 if self.lints else 0

    def report(
        self, severity: Severity, node_id: str, field: str, message: str, next_action: NextAction | None = None
    ) -> None:
        """Report what a check found in a part that did compile."""
        if self._issues is not None:
            if severity == "error":
                self.nodes_in_error.add(node_id)
            self._issues.add(severity, node_id, field, message, next_action)

    def cannot_compile(self, node_id: str, field: str, message: str, next_action: NextAction | None = None) -> None:
        """Report a part that did not compile. Linting goes on without it, but a workflow must never run without it."""
        if self._issues is None:
            raise SourceError(str(Issue("error", node_id, field, message)))
        self.report("error", node_id, field, message, next_action)

    def hint(self, name: str, known: Collection[str]) -> str:
        """Suggestions are costly, so a document gets only so many."""
        self._hints_left -= min(max(len(known), 20), 300)
        return suggest(name, known) if self._hints_left > 0 else ""
