import subprocess

import httpx

from support.repos import Checkout
from support.serving import KEY

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,negative_data_rejection,unsupported_method,"
    "allow_header_conformance"
)
# Random ids only ever find a 404, so these routes are also aimed at things that exist.
KNOWN_IDS = """
[[operations]]
include-path-regex = "/worktrees/.+/(status|diff|lock|unlock)"
parameters = {{ "path.id" = "job" }}

[[operations]]
include-path-regex = "/(discard|restore)"
parameters = {{ "path.id" = "spare" }}

[[operations]]
include-path-regex = "/merge"
parameters = {{ "path.id" = "locked" }}

[[operations]]
include-path-regex = "/runs/.id."
parameters = {{ "path.id" = "{run}", "path.name" = "run.log" }}
"""


def test_schemathesis_finds_no_5xx_and_no_mismatch(api, repo, tmp_path):
    for name in ("job", "spare", "locked"):
        Checkout(api.create(name, lock=name == "locked")["path"]).commit({name: "done"})
    run = repo.ramet_json("batch", "*.md", "--command", "shell: true")["id"]
    (tmp_path / "schemathesis.toml").write_text(KNOWN_IDS.format(run=run))
    options = {
        "--header": f"Authorization: Bearer {KEY}",
        "--checks": CHECKS,
        "--exclude-path-regex": "/events$",  # A stream has no end to wait for.
        "--phases": "examples,coverage,fuzzing",
        "--max-examples": "5",
        "--seed": "1",
        "--generation-database": "none",
        "--suppress-health-check": "all",
        "--request-timeout": "120",
    }
    arguments = [part for option in options.items() for part in option]
    done = subprocess.run(
        ["schemathesis", "run", f"{api.url}/openapi.json", *arguments],
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    paths = httpx.get(f"{api.url}/openapi.json").json()["paths"]
    operations = sum(len(it) for path, it in paths.items() if not path.endswith("/events"))
    assert f"Tested: {operations}\n" in done.stdout
