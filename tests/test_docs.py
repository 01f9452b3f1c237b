"""Every Python example in the docs runs, page by page, and every link leads somewhere."""

import inspect
import re
from pathlib import Path

import pytest

from sb3_pcl import PCL, REINFORCE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The README reads the user's own file; the guide's first example writes one like it.
    set_up = examples(ROOT / "docs" / "guide.md")[:1] if page.name == "README.md" else []
    namespace = {"__name__": "__docs__"}
    for example in set_up + examples(page):
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(("algorithm", "page"), [(PCL, "parameters.md"), (REINFORCE, "reinforce.md")])
def test_the_documented_defaults_are_the_real_ones(algorithm, page):
    rows = dict(re.findall(r"^\| `(\w+)` \| `(.+?)` \|", (ROOT / "docs" / page).read_text(), re.MULTILINE))
    parameters = inspect.signature(algorithm).parameters
    documented = {name: eval(rows[name]) for name in rows.keys() & parameters.keys()}
    assert len(documented) > 5
    assert documented == {name: parameters[name].default for name in documented}
