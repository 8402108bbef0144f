"""The passes of the planner, in the order that ``plan.make_plan`` runs them."""
