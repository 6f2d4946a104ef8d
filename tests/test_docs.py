"""The manual's commands are real: the guide's are run, on the demo detector, and all others are parsed."""

import re
import shlex
import shutil

import pytest
from typer.main import get_command

from edgeport.cli import app
from edgeport.hardware import find_target
from tests.pipeline.harness import DEMO, DEMO_SAMPLES, ROOT, edgeport_command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "\n".join(blocks(page, "(?:sh|console)")).replace("\\\n", " ").splitlines()
    words = (
        shlex.split(line.removeprefix("$ "), comments=True) for line in lines if re.match(r"(\$ )?edgeport ", line)
    )
    return [line[1 : line.index(">") if ">" in line else None] for line in words]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copy(DEMO, tmp_path / "yolov8n.onnx")
    shutil.copytree(DEMO_SAMPLES, tmp_path / "pictures")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.slow
def test_the_guide_runs_from_top_to_bottom(project):
    guide = commands(ROOT / "docs" / "guide.md")
    assert {command[0] for command in guide} == {"convert", "run", "eval", "diff", "check", "compile"}
    for command in guide:
        done = edgeport_command(*command, cwd=project)
        assert done.returncode == 0, (command, done.stdout, done.stderr)


def test_the_python_example_runs(project, capsys):
    (example,) = blocks(ROOT / "docs" / "commands.md", "python")
    exec(example, {})
    assert "bit-exact" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_flags_exist_and_links_lead_somewhere(page):
    verbs = get_command(app).commands
    for verb, *arguments in commands(page):
        known = {flag for parameter in verbs[verb].params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert {word.split("=")[0] for word in arguments if re.match(r"--?[a-z]", word)} <= known
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    assert [file for file, _ in links if not (page.parent / file).exists()] == []
    sections = [(page.parent / file if file else page, anchor) for file, anchor in links if anchor]
    assert [(file.name, anchor) for file, anchor in sections if anchor not in anchors(file)] == []


def test_the_example_presets_are_valid(tmp_path):
    arenas = []
    for text in blocks(ROOT / "docs" / "boards.md", "toml"):
        (tmp_path / "board.toml").write_text(text)
        arenas.append(find_target(str(tmp_path / "board.toml")).arena_limit)
    assert arenas == [768 * 1024, 1400 * 1024]


def test_every_verb_is_a_function():
    import edgeport

    for verb in get_command(app).commands.keys() - {"fragment", "fingerprint"}:
        assert callable(getattr(edgeport, verb)), verb
