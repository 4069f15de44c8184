# The agents work unasked, since they change only a checkout. Pushing is left to you.
tools: {write_file: auto, edit_file: auto, run_command: auto}
