"""Links to commits."""

import pytest

from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.runner.git.commit_urls import commit_url, commit_url_of_remote
from tests.made import git


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("git@example.org:a/b.git", "https://example.org/a/b/commit/{sha}"),
        ("ssh://git@ssh.example.org:443/a/sub/b.git/", "https://example.org/a/sub/b/commit/{sha}"),
        ("https://me:p@ss@example.org:8443/a/b?token=x", "https://example.org:8443/a/b/commit/{sha}"),
        ("http://forge/a/b", "http://forge/a/b/commit/{sha}"),
        ("git@bitbucket.org:a/b", "https://bitbucket.org/a/b/commits/{sha}"),
        *((remote, None) for remote in ("", "/srv/b.git", "../b", "file:///b", "C:\\b", "work:a/b", "https://[x/a")),
        *((remote, None) for remote in ("javascript://example.org/a", "javascript:alert(1)", "ext::sh -c x")),
    ],
)
def test_a_remote_implies_a_web_address(remote, url):
    assert commit_url_of_remote(remote) == url


def test_the_setting_outranks_the_remote(tmp_path):
    def configured(url):
        (tmp_path / "pyproject.toml").write_text(f'[tool.perfboard]\ncommit_url = "{url}"')
        return commit_url(load_config(tmp_path))

    git(tmp_path, "init")
    assert commit_url(load_config(tmp_path)) is None
    git(tmp_path, "remote", "add", "origin", "https://token@example.org/a/b")
    assert commit_url(load_config(tmp_path)) == "https://example.org/a/b/commit/{sha}"
    assert configured("https://me:secret@example.com/?id={sha}") == "https://example.com/?id={sha}"
    for wrong in "javascript:alert('{sha}')", "https://example.com/commit":
        with pytest.raises(PerfboardError, match="commit_url must be an http"):
            configured(wrong)
