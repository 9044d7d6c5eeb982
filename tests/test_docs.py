import re
import tomllib
from pathlib import Path

import typer
import yaml
from packaging.specifiers import SpecifierSet

from ui.cli import app

ROOT = Path(__file__).parents[1]


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def test_the_reference_lists_exactly_the_options_that_exist():
    commands = [*typer.main.get_command(app).commands.values()]
    commands += [inner for command in commands for inner in getattr(command, "commands", {}).values()]
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    reference = read("docs/cli.md")
    assert set(re.findall(r"^\| `(--[\w-]+)`", reference, re.MULTILINE)) == {
        f for f in flags if f[:2] == "--"
    }


def test_the_spaces_front_matter_fits_the_project():
    space = yaml.safe_load(read("README.md").split("---\n")[1])
    assert f"\n{space['sdk']}=={space['sdk_version']}\n" in read("constraints.txt")
    project = tomllib.loads(read("pyproject.toml"))["project"]
    assert space["python_version"] in SpecifierSet(project["requires-python"])
    assert (ROOT / space["app_file"]).is_file()
    assert len(space["short_description"]) <= 60  # the hub refuses a longer description


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    pages = [*ROOT.glob("docs/*.md")]
    for page in [ROOT / "README.md", *pages]:
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read(page)):
            target = page.parent / file if file else page
            assert target.exists(), page.name
            if anchor:
                headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
                assert anchor in anchors, page.name
    assert [page.name for page in pages if f"](docs/{page.name}) |" not in read("README.md")] == []
