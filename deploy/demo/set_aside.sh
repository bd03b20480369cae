#!/bin/sh
# The server resumes an unfinished run, and refuses to write over a finished one: rename that.
if [ -e "$1/summary.json" ]; then
    mv -T "$1" "$1-$(date -u -r "$1/summary.json" +%Y%m%d-%H%M%S)"
fi
