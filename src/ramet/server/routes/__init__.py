"""One module a resource. Each parses, calls the library and renders."""
