# ./run lint layers

# Each layer, from the bottom up, with those that lie directly below it. It may include from them,
# and from all that they may. A file belongs to the longest name that its path starts with.
layers='
common/base/
protocol/             common/base/
kernels/row_types.h   protocol/
common/rows/          kernels/row_types.h
common/formats/       common/rows/
common/redis/client/  common/base/
common/redis/         common/redis/client/ common/formats/
kernels/              common/rows/
daemon/store/         kernels/ common/formats/
daemon/durable/       daemon/store/
daemon/remote/        daemon/store/ common/redis/
daemon/engine/        daemon/durable/ daemon/remote/
daemon/config/        daemon/engine/
daemon/server/        daemon/config/
daemon/service/       daemon/server/
daemon/main.c         daemon/service/
clients/c/            kernels/
clients/torch/        clients/c/
clients/cli/          clients/c/ common/redis/
tests/                daemon/service/ clients/cli/
'

# layers_check FILE...: names each include that the table forbids. Paths start at the checkout.
layers_check() {
    LAYERS=$layers awk '
        function layer_of(path,    name, found) {
            for (name in known)
                if (index(path, name) == 1 && length(name) > length(found)) found = name
            return found
        }
        function refuse(why) {
            print FILENAME ":" FNR ": " why
            failed = 1
        }
        BEGIN {
            rows = split(ENVIRON["LAYERS"], table, "\n")
            for (row = 1; row <= rows; row++) {
                if (!(count = split(table[row], names, " "))) continue
                known[names[1]] = allowed[names[1], names[1]] = 1
                for (i = 2; i <= count; i++)
                    for (name in known)
                        if ((names[i], name) in allowed) allowed[names[1], name] = 1
            }
        }
        FNR == 1 && !(from = layer_of(FILENAME)) { refuse("is in no layer of .scripts/layers.sh") }
        from && /^ *# *include *["<]/ {
            split($0, parts, /["<>]/)
            to = layer_of(header = parts[2])
            if (header ~ /\.\.\//)
                refuse(header " must be named from the top of the checkout")
            else if (to && !((from, to) in allowed))
                refuse(from " may not include " header)
            else if (header ~ /^kernels\/(cpu|cuda)\// && header != "kernels/cpu/interface.h" &&
                     from !~ /^(kernels|tests)\/$/)
                refuse(header " is private to its backend")
        }
        END { exit failed }' "$@"
}

lint_layers() {
    local files
    mapfile -d '' files < <(lint_files '*.[ch]' '*.cpp' '*.cu' '*.cuh')
    layers_check "${files[@]}"
}
