#!/usr/bin/env bash
# Every relative link of the manual leads to a file, and to a heading if it names one. So does each
# mention of a page in the code. The README lists every page, and the files and functions
# that the architecture page names are there.
set -euo pipefail
shopt -s globstar
export LC_ALL=C
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../../.."

faults=0
links=0

fault() {
    echo "FAILED: $*"
    faults=$((faults + 1))
}

prose() {
    awk '/^ *```/ { fenced = !fenced; next } !fenced' "$1"
}

declare -A anchors
pages=(./*.md docs/**/*.md tests/**/*.md)
for page in "${pages[@]}"; do
    # As GitHub makes them from the headings.
    anchors[$(realpath "$page")]=" $(prose "$page" |
        sed -nE '/^#+ /{ s/^#+ //; s/[^[:alnum:] _-]//g; s/ /-/g; s/.*/\L&/p }' | tr '\n' ' ')"
done

for page in "${pages[@]}"; do
    while IFS='#' read -r path anchor; do
        links=$((links + 1))
        target=${page%/*}/${path:-${page##*/}}
        if [[ ! -e $target ]]; then
            fault "$page: there is no $path"
        elif [[ -n $anchor && ${anchors[$(realpath "$target")]:-} != *" $anchor "* ]]; then
            fault "$page: $path has no heading #$anchor"
        fi
    done < <(prose "$page" | grep -oE '\]\([^):]+\)' | sed -E 's/^..(.*).$/\1/')
done
((links > 0)) || fault "no link was found"

while IFS=: read -r file page; do
    [[ -f $page ]] || fault "$file: there is no $page"
done < <(grep -rIoE 'docs/[a-z/-]+\.md' run .ci .scripts clients common daemon kernels packaging \
    protocol systemd tests)

for page in docs/**/*.md; do
    grep -qF "($page)" README.md || fault "the README does not list $page"
done

# shellcheck disable=SC2016 # The backquotes are Markdown's.
while read -r name; do
    case $name in
    *'()') grep -rqwF "${name%'()'}" common daemon kernels || fault "there is no function $name" ;;
    *) [[ -e $name || -e daemon/$name ]] || fault "there is no file $name" ;;
    esac
done < <(grep -oE '`[[:alnum:]_./]+(/|\.[a-z]+|\(\))`' docs/development/architecture.md |
    tr -d '`' | sort -u)

((faults == 0))
