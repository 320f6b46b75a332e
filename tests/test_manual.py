"""The manual's links, and its tutorial as a newcomer types it."""

import re

import pytest
from harness import REPO
from helpers import run, write_params

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]
IDENTITY = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.is_file()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.slow
def test_the_tutorial_goes_from_a_clone_to_a_verdict_and_a_changed_parameter(tmp_path):
    """The clone has tiny networks, and borrows this checkout's environment, which make is told is up to date."""
    clone = tmp_path / "posefuse"
    run(["git", "clone", "--quiet", REPO, clone], tmp_path)
    (clone / ".venv").symlink_to(REPO / ".venv")
    write_params(clone)
    run("git commit --all --message 'Make it tiny'", clone, **IDENTITY)

    first, *others = re.findall(r"```sh\n(.*?)```", (REPO / "docs/tutorial.md").read_text(), re.DOTALL)
    variables = {**IDENTITY, "DVC_SITE_CACHE_DIR": str(tmp_path / "dvc"), "POSEFUSE_JOBS": "2"}
    (readmes_block,) = re.findall(r"```sh\n(.*?)```", (REPO / "README.md").read_text(), re.DOTALL)
    readmes_block += "git restore .\n"
    script = first.replace("make repro", "make --old-file=.venv/.for-studies repro") + readmes_block + "".join(others)
    said = run(["bash", "-ec", script], clone, **variables).stdout
    assert re.search(r"^\| C-Form vs Baseline \|.*\| (gain|loss|none|undecided) \|$", said, re.MULTILINE)
    assert "A is decisive:C\nB is slow-label:C" in said
    assert len(re.findall("^Training", said, re.MULTILINE)) == 7 + 21 + 3
