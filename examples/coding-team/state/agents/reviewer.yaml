name: reviewer
description: Reads a change and names its faults
tools: [read_file, list_dir, search_files]
