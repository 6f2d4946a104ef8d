"""`convert` and `compile`: the stages in order. `verbs` is the outline, and each other module one step of it."""
