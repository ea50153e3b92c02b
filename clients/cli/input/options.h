/* Every option of the command, and the splitting of a command line. Any thread. */
#ifndef HOTROW_CLI_INPUT_OPTIONS_H
#define HOTROW_CLI_INPUT_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/status.h"

/* In the order of --help. */
enum cli_option {
    OPTION_SOCKET,
    OPTION_TIMEOUT,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_DIM,
    OPTION_ROWS,
    OPTION_SPARSE,
    OPTION_KEYS,
    OPTION_ATTRIBUTES,
    OPTION_FORMAT,
    OPTION_TENSOR,
    OPTION_IDS_TENSOR,
    OPTION_TAGS_TENSOR,
    OPTION_ALL,
    OPTION_PACKING,
    OPTION_IDS_PATH,
    OPTION_ID_COLUMN,
    OPTION_LABEL_COLUMN,
    OPTION_SKIP_COLUMNS,
    OPTION_HEADER_LINES,
    OPTION_DECIMAL,
    OPTION_MERGE,
    OPTION_REPLACE,
    OPTION_ROW_TYPE,
    OPTION_PLACEMENT,
    OPTION_CACHE_ROWS,
    OPTION_POLICY,
    OPTION_FALLBACK_ID,
    OPTION_SEARCH_COPY,
    OPTION_TTL,
    OPTION_MAX_ROWS,
    OPTION_TEMPORARY,
    OPTION_HOST_ROWS,
    OPTION_REMOTE,
    OPTION_REMOTE_USER,
    OPTION_REMOTE_PASSWORD_FILE,
    OPTION_REMOTE_CA_FILE,
    OPTION_REMOTE_CERT_FILE,
    OPTION_REMOTE_KEY_FILE,
    OPTION_POOL,
    OPTION_OFFSETS,
    OPTION_LENGTHS,
    OPTION_WEIGHTS,
    OPTION_DTYPE,
    OPTION_BOUNDS,
    OPTION_FULL,
    OPTION_VALUES,
    OPTION_OP,
    OPTION_TAGS,
    OPTION_SOURCE,
    OPTION_POSITION,
    OPTION_IF_POSITION,
    OPTION_LIMIT,
    OPTION_CURSOR,
    OPTION_QUERY,
    OPTION_LIKE,
    OPTION_QUERY_TABLE,
    OPTION_QUERY_OFFSETS,
    OPTION_K,
    OPTION_METRIC,
    OPTION_EXCLUDE,
    OPTION_EXCLUDE_OFFSETS,
    OPTION_CANDIDATES,
    OPTION_CANDIDATES_OFFSETS,
    OPTION_FILTER_ALL,
    OPTION_FILTER_ANY,
    OPTION_FILTER_NONE,
    OPTION_WHERE,
    OPTION_BOOST,
    OPTION_BOOST_WEIGHT,
    OPTION_GROUP,
    OPTION_GROUP_LIMIT,
    OPTION_THRESHOLD,
    OPTION_WORDS,
    OPTION_IF_GENERATION,
    OPTION_DEVICE,
    OPTION_CONNECTIONS,
    OPTION_DEPTH,
    OPTION_THREADS,
    OPTION_RATE,
    OPTION_SWEEP,
    OPTION_ARRIVALS,
    OPTION_DURATION,
    OPTION_WARMUP,
    OPTION_MIX,
    OPTION_IDS,
    OPTION_BAG,
    OPTION_QUERIES,
    OPTION_BUFFERS,
    OPTION_INPUTS,
    OPTION_DISTRIBUTION,
    OPTION_EXPONENT,
    OPTION_TRACE,
    OPTION_TRACE_FORMAT,
    OPTION_LOOP,
    OPTION_SEED,
    OPTION_VERIFY,
    OPTION_OVERWRITE,
    OPTION_REDIS,
    OPTION_SVG,
    OPTION_INTERVAL,
    OPTION_FRAMES,
    OPTION_SORT,
    OPTION_COUNT,
};

/* A set of options is a mask of these bits. */
typedef unsigned __int128 option_set;
#define OPTION_BIT(option) ((option_set)1 << (option))
#define OPTIONS_FROM(first, last) (OPTION_BIT(last) * 2 - OPTION_BIT(first))
#define OPTIONS_POSITION OPTIONS_FROM(OPTION_SOURCE, OPTION_IF_POSITION)
#define OPTIONS_COMMON OPTIONS_FROM(OPTION_SOCKET, OPTION_VERSION)

struct cli_option_info {
    const char *name;  /* with its dashes */
    const char *value; /* what --help calls its value; NULL for a flag; in [] if it is a URL that
                          may be left out */
    const char *help;
};

extern const struct cli_option_info cli_options[OPTION_COUNT];

struct cli_line {
    const char *values[OPTION_COUNT]; /* NULL where absent; "" for a flag */
    char **operands;
    size_t operand_count;
};

/* Moves the operands to the front of `words`. After a fault it reads on, so that --json is still
 * seen, and reports the first. */
enum status_code cli_line_parse(char **words, size_t count, struct cli_line *line,
                                struct status *status);

#endif
