"""The names that the stages share for git revisions."""

# Settings of every kind. They choose the folder that a trial runs in, so no kind receives them.
REVISION, BUILD = "revision", "build"
CHECKOUT_SETTINGS = (REVISION, BUILD)
WORKING_TREE = "working-tree"
# What a record's `observed` says of its revision.
COMMIT, COMMIT_SUBJECT = "commit", "commit_subject"
