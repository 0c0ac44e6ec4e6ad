"""Python imports this at its start, once `simulate_from_now_on` has put it on PYTHONPATH."""

import os
import runpy
import sys

if os.environ.get("AS_MACOS_PREFIX") == sys.prefix:
    runpy.run_path(os.path.join(os.path.dirname(__file__), "__init__.py"))["simulate"]()
