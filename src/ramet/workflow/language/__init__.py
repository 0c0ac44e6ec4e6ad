"""What can be written inside a workflow's strings: variables and expressions."""
