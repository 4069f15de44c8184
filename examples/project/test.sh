#!/bin/sh
[ "$(sh greet.sh)" = "Hello, world" ] && echo "1 test passed"
