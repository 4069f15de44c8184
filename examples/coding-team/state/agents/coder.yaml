name: coder
description: Changes code, tests it and commits
tools: [read_file, list_dir, search_files, write_file, edit_file, run_command]
