"""`teleport`: an agent step that no edge leads to. A caller jumps to it from any step."""

from waypost.nodes.agent_directive import AgentDirective, DirectiveFields
from waypost.nodes.base import Text
from waypost.nodes.site import Site


class TeleportFields(DirectiveFields, kw_only=True):
    hint: Text


class Teleport(AgentDirective):
    fields = TeleportFields
    tolerant = False

    def compile(self, fields: DirectiveFields, site: Site) -> None:
        assert isinstance(fields, TeleportFields)
        super().compile(fields, site)
        site.warn_of_moira_tools("hint", fields.hint)
        site.around.graph.teleports[self.id] = fields.hint

    def link(self, site: Site) -> None:
        super().link(site)
        for source in site.around.sources(self.id):
            site.around.report("error", source, "connections", f"no edge may lead to the teleport node '{self.id}'")
