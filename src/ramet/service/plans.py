"""Reading a plan. `start_run` in `workflows.py` runs it, with `StartRequest.plan`."""

from ramet.workflow.plans.assignments import PreparedPlan, plan_workflow, prepare_plan
from ramet.workflow.plans.model import Grouping

__all__ = ["Grouping", "PreparedPlan", "plan_workflow", "prepare_plan"]
