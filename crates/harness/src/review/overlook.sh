#!/bin/sh
# In a checkout: has git pass over those of the given paths that it tracks.
git --literal-pathspecs ls-files -z -- "$@" | git update-index -z --skip-worktree --stdin
