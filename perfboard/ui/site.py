"""What the pages need to know about where they are served."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    commit_url: str | None = None  # an http(s) address with {sha} in it
    triage: bool = False  # whether the visitor may triage
    code: bool = True  # whether they may see artifacts
    root: str = ""  # the path that the dashboard is under, without a last slash
    # The addresses of the server's own pages, where they are of use to this visitor.
    sign_in: str = ""
    sign_out: str = ""
    projects: str = ""

    def forge_url(self, sha: str) -> str | None:
        return self.commit_url and self.commit_url.replace("{sha}", sha)


READ_ONLY = Site()
