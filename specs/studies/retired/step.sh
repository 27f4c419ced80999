# A trial's PATH ends with benchlib's own programs, and step.py needs that Python whichever is active.
exec "${PATH##*:}/python" "$(dirname "$0")/step.py" "$@"
