"""What git would ignore inside a source folder. It needs no repository."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern


class _RuleFile(NamedTuple):
    rules: "GitIgnoreSpec"
    prefix: str
    """The way from the rules' own folder to the folder that is being read."""


class IgnoreRules(NamedTuple):
    """The rules that hold in one folder, outermost first."""

    files: tuple[_RuleFile, ...] = ()

    @classmethod
    def of(cls, source: Path, workflow: Path) -> "IgnoreRules":
        """Both paths are resolved. The author named the source, so a rule that would ignore all of it is left out."""
        above = (source, *source.parents)
        top = next((folder for folder in above if os.path.lexists(folder / ".git")), workflow)
        places = [(top, _users_rules(top)), (top, top / ".git/info/exclude")]
        places += [(folder, folder / ".gitignore") for folder in reversed(above) if folder.is_relative_to(top)]
        found = (_read(file, _prefix(source.relative_to(folder))) for folder, file in places)
        return cls(tuple(filter(None, found)))

    def inside(self, folder: Path) -> "IgnoreRules":
        """The rules of a folder directly below."""
        outer = (_RuleFile(it.rules, f"{it.prefix}{folder.name}/") for it in self.files)
        return IgnoreRules((*outer, *filter(None, [_read(folder / ".gitignore", "")])))

    def ignores(self, name: str, is_folder: bool) -> bool:
        for rules, prefix in reversed(self.files):
            if (verdict := rules.check_file(f"{prefix}{name}{'/' * is_folder}").include) is not None:
                return verdict
        return False


def tracked_despite_rules(source: Path) -> list[str]:
    """The files in a resolved folder that a rule matches, and that git tracks all the same."""
    names = _ask_git(source, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split("\0")
    places = {name: source / name for name in names}
    return [name for name, place in places.items() if os.path.isfile(place) and place.parent.resolve() == place.parent]


def _ask_git(folder: Path, *arguments: str) -> str:
    """Gives nothing on a machine that has no git."""
    git = shutil.which("git")
    return os.fsdecode(subprocess.run([git, *arguments], cwd=folder, capture_output=True).stdout) if git else ""


def _users_rules(top: Path) -> Path:
    """The file that git's `core.excludesFile` names, or else git's default."""
    if name := _ask_git(top, "config", "--path", "core.excludesFile").removesuffix("\n"):
        return top / name
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/ignore")


def _prefix(way: Path) -> str:
    return "".join(f"{part}/" for part in way.parts)


def _read(file: Path, prefix: str) -> _RuleFile | None:
    if not os.path.isfile(file):
        return None
    from pathspec import GitIgnoreSpec  # Slow to import, and many folders have no rules.

    patterns: list[GitIgnoreSpecPattern] = []
    for line in file.read_text("utf-8-sig", "surrogateescape").split("\n"):
        try:
            rule = GitIgnoreSpec.from_lines([line], backend="simple")
        except ValueError:  # Git takes a malformed rule to match nothing.
            continue
        if not (prefix and rule.match_file(prefix)):
            patterns += rule.patterns
    return _RuleFile(GitIgnoreSpec(patterns, backend="simple"), prefix)
