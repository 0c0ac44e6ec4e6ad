"""Every use case, once. The CLI, HTTP, MCP and the Python API reach the core only through here.

A front end parses its input, calls one function, and renders the result or the `RametError`.

To add a use case:

1. Write `verb(project, ...) -> result` in the module of its topic, or in a new module. With more
   than a few parameters, take one `NamedTuple` named `...Request`. Return a typed value.
2. Never print, ask or exit. Warnings go to `project.notify`. Take a `cancel` event if it can take
   long, and a callback if a person may have to choose.
3. If a function of the core already is the whole use case, export it in `__all__` and write no
   wrapper. Export the types of requests and results in the same way.
4. Add a case to `tests/product/test_front_ends.py`.

Import the modules one by one: this file imports none, so that a command loads only what it uses.
"""
