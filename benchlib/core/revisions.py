"""The names that the stages share for git revisions."""

# Settings of every kind. They choose the folder that a trial runs in, so no kind receives them.
REVISION, BUILD = "revision", "build"
WRITABLE, UNSHARED = "writable", "unshared"
CHECKOUT_SETTINGS = (REVISION, BUILD, WRITABLE, UNSHARED)
# Names the best way to keep writes private that may be used, for a cluster whose nodes allow less than its front end.
METHOD_VARIABLE = "BENCHLIB_PRIVATE_WRITES"
WORKING_TREE = "working-tree"
# Between two names, as in `git diff`, it stands for the last commit that they share.
FORK_POINT = "..."
# What a record's `observed` says of its revision.
COMMIT, COMMIT_SUBJECT = "commit", "commit_subject"

# The commands that follow a line of commits. Each has a table of its name.
HISTORY, BISECT = "history", "bisect"
# Their second axis, which says what a configuration's rounds were for.
ROUNDS = "rounds"
# The stretches of commits that a bisection judges.
BISECT_PARTS = WHOLE_RANGE, BEFORE, SUSPECT, AFTER = "whole", "before", "suspect", "after"
