#!/usr/bin/env bash
# man.sh LOWDOWN SOURCE PAGE SUMMARY VERSION: makes a man page from a page of the manual.
set -euo pipefail

page=${3##*/}

# A terminal is too narrow for tables of sentences, so each row becomes a term and its definition.
tables_to_lists() {
    awk -F ' *[|] *' '
        !/^\|/ { row = 0; print; next }
        { gsub(/\\\|/, "\001") }
        ++row == 1 { split($0, heading) }
        row <= 2 { next }
        {
            text = $3
            for (i = 4; i < NF; i++)
                if ($i != "") text = text (text ~ /^$|\.$/ ? " " : ". ") toupper(substr(heading[i], 1, 1)) substr(heading[i], 2) ": " $i
            text = $2 "\n: " text "\n"
            gsub(/\001/, "|", text)
            print text
        }'
}

{
    printf '# NAME\n\n%s - %s\n\n# DESCRIPTION\n' "${page%.*}" "$4"
    sed -E '1d; s/^## (.*)/# \U\1/; s/^###/##/; s/\[([^]]*)\]\([^)]*\)/\1/g' "$2" | tables_to_lists
    printf '\n# SEE ALSO\n\nhotrow(1), hotrow.conf(5), hotrow-limits(7), hotrow-remote(7),\n'
    printf 'hotrow-service(7), hotrowd(8), and the manual in /usr/share/doc/hotrow.\n'
} | "$1" -s -Tman --out-no-smarty --parse-no-super -M "title=${page%.*}" \
    -M "section=${page##*.}" -M "source=hotrow $5" -o "$3"
