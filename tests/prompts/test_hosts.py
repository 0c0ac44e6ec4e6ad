"""The components in their other hosts: Node, as pupt calls them, a browser, and Pyodide."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.prompts import Agent
from support.repos import SOURCE_ROOT, require

MODULE = SOURCE_ROOT / "src/ramet/prompt/pupt/index.js"
BROWSER_WARNING = (
    "**Warning:** Git worktrees were requested, but git cannot run in a browser."
    " Continue without worktree isolation.\n"
)
IN_A_BROWSER = """
from ramet import GitWorktree
from ramet.prompt.expansion import expand_prompt

async def main():
    print(repr(await GitWorktree().render()), expand_prompt(b"a<GitWorktree/>b", "a.prompt"))
    print(await GitWorktree(mode="always").render(), end="")
"""


def node(script, *arguments):
    require("node")
    argv = ["node", "--input-type=module", "-e", script, *map(str, arguments)]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_pupt_would(name, props, cwd, module=MODULE):
    script = """
    const [module, name, props, cwd] = process.argv.slice(1);
    const context = { inputs: new Map(), env: { runtime: { cwd } }, errors: [] };
    const result = (await import(module))[name]({ children: [], ...JSON.parse(props) }, context);
    console.log(JSON.stringify(await result.catch((error) => ({ error: error.message }))));
    """
    return json.loads(node(script, module, name, json.dumps(props), cwd))


def test_the_module_renders_through_the_command(repo, tmp_path):
    assert repo.ramet("prompt", "--module-path").stdout == f"{MODULE}\n"
    # Installed as a package, which is the other way that `from` resolves.
    shutil.copytree(MODULE.parent, tmp_path / "node_modules/ramet-pupt")
    props = {"branchPrefix": "a$(b)", "onComplete": "keep", "promptName": "--json"}
    text = as_pupt_would("GitWorktree", props, repo.path, "ramet-pupt")
    agent = Agent(text, repo.path).start()
    assert agent.branch.startswith("a$(b)/json/") and text.endswith("\n")
    assert "agent.txt" in as_pupt_would("GitWorktreeDiff", {}, repo.path)
    text, child = as_pupt_would("GitWorktreeCleanup", {"children": ["more"]}, repo.path)
    assert agent.branch in text and child == "more"


def test_the_module_reports_bad_props_and_survives_a_missing_command(repo, monkeypatch):
    assert "'nope' is not one of" in as_pupt_would("GitWorktree", {"mode": "nope"}, ".")["error"]
    monkeypatch.setenv("RAMET_BIN", "absent-ramet")
    assert as_pupt_would("GitWorktree", {}, repo.path) == ""
    assert "is not installed" in as_pupt_would("GitWorktree", {"mode": "always"}, repo.path)


def test_the_module_in_chromium():
    require("chromium")
    playwright = pytest.importorskip("playwright.sync_api")
    script = """async (source) => {
      const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
      const { GitWorktree } = await import(url);
      const modes = [undefined, "auto", "prompt", "never", "always"];
      return Promise.all(modes.map((mode) => GitWorktree({ mode }, {})));
    }"""
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        rendered = browser.new_page().evaluate(script, MODULE.read_text())
    assert rendered == ["", "", "", "", BROWSER_WARNING]


def test_python_without_processes_locks_or_databases():
    script = f"""
import sys
sys.platform = "emscripten"
sys.modules.update(dict.fromkeys(["fcntl", "sqlite3", "subprocess", "asyncio", "click"]))
{IN_A_BROWSER}
for _ in main().__await__():
    sys.exit("It waited.")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"'' b'ab'\n{BROWSER_WARNING}", "")


def test_real_pyodide():
    require("pyodide.mjs")
    script = """
    const [module, source, program] = process.argv.slice(1);
    const pyodide = await (await import(module)).loadPyodide();
    pyodide.mountNodeFS("/source", source);
    await pyodide.runPythonAsync(program);
    """
    prelude = "import sys; sys.path.append('/source'); sys.dont_write_bytecode = True"
    module = Path(shutil.which("pyodide.mjs")).resolve()
    output = node(script, module, SOURCE_ROOT / "src", f"{prelude}\n{IN_A_BROWSER}\nawait main()")
    assert output == f"'' b'ab'\n{BROWSER_WARNING}"
