# ./run lint

lint_venv=$cache/lint
lint_tree=$root/build/trees/lint

lint_install() {
    need_programs git clang-format clang-tidy shellcheck python3
    [[ -x $lint_venv/bin/pip ]] || make_venv python3 "$lint_venv"
    "$lint_venv/bin/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0 \
        numpy
}

# The files that match, committed or not, each ended by a zero byte.
lint_files() {
    git ls-files -z --cached --others --exclude-standard -- "$@"
}

# Other versions format and warn a little differently, so version 14 is taken where it is there.
lint_clang_tool() {
    command -v "$1-14" || command -v "$1"
}

lint_format() {
    lint_files '*.[ch]' '*.cpp' '*.cu' '*.cuh' |
        xargs -0 "$(lint_clang_tool clang-format)" --dry-run --Werror
}

tidy_files() {
    xargs -0 -n 4 -P "$(nproc)" "$(lint_clang_tool clang-tidy)" --quiet -p "$lint_tree" "$@" 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d'
}

# The analyser looks for bad paths. A suite has few, and the sanitizers watch it take them.
lint_tidy() {
    local suites='tests/*/test_*.c' status=0
    lint_files '*.c' ":!$suites" | tidy_files || status=$?
    lint_files "$suites" | tidy_files --checks='-clang-analyzer-*' --extra-arg=-Wno-error || status=$?
    return "$status"
}

# The files in .scripts are checked as parts of the scripts that source them.
lint_shell() {
    lint_files run '*/run' '*-run' '*.sh' ':!.scripts/*.sh' |
        xargs -0 shellcheck --external-sources --check-sourced
}

lint_ruff() {
    "$lint_venv/bin/ruff" check && "$lint_venv/bin/ruff" format --check --exclude '*.md'
}

lint_mypy() {
    lint_files '*.py' ':!clients/python/tests' ':!*/test_*.py' |
        xargs -0 --no-run-if-empty "$lint_venv/bin/mypy"
}

command_lint() {
    local check failed=()
    (($# > 0)) || set -- format layers tidy shell ruff mypy
    for check; do
        [[ $check =~ ^(format|layers|tidy|shell|ruff|mypy)$ ]] ||
            die "lint takes format, layers, tidy, shell, ruff and mypy, not \"$check\""
    done
    lint_install
    cd "$root" || exit
    [[ $* != *tidy* ]] || prepare_tree "$lint_tree"
    for check; do
        say "lint: $check"
        "lint_$check" || failed+=("$check")
    done
    ((${#failed[@]} == 0)) || die "lint FAILED: ${failed[*]}"
    say "lint passed"
}
