# Shared by the scripts in this folder, which source it. Leaves them in the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

export COVEY_TEST_CACHE="${COVEY_TEST_CACHE:-$HOME/.cache/covey-tests}"
mkdir -p "$COVEY_TEST_CACHE"

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS" >&2; }
fail() { echo "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

# once FOLDER RECIPE COMMAND...: runs the command, unless it has already filled that folder from the
# same recipe. An install that was interrupted leaves no mark, and so is run again.
once() {
    local mark="$1/.covey-recipe" recipe="$2"
    shift 2
    [[ -f "$mark" && "$(cat "$mark")" == "$recipe" ]] && return
    "$@"
    echo "$recipe" >"$mark"
}

# python_packages FOLDER PIP_ARGUMENTS...: installs into a virtual environment, making it if need be.
python_packages() {
    local venv="$1"
    shift
    [[ -x "$venv/bin/python" ]] || python3 -m venv "$venv"
    if uv --version >/dev/null 2>&1; then
        uv pip install --quiet --python "$venv/bin/python" "$@"
    else
        "$venv/bin/python" -m ensurepip >/dev/null
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
    fi
}
