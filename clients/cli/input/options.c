/* Not getopt_long(), which takes a negative id for options, and accepts abbreviations that the next
 * new option would break. */
#include "clients/cli/input/options.h"

#include <ctype.h>
#include <string.h>

#include "kernels/row_types.h"

_Static_assert(OPTION_COUNT < 8 * sizeof(option_set), "a set has a bit for each option");
_Static_assert(ROW_TYPE_COUNT == 6, "the help of --row-type names each row type");

const struct cli_option_info cli_options[OPTION_COUNT] = {
    [OPTION_SOCKET] = {"--socket", "PATH",
                       "the daemon's socket (default: $HOTROW_SOCKET, or /run/hotrow/hotrow.sock)"},
    [OPTION_TIMEOUT] = {"--timeout", "SECONDS",
                        "give up on a reply after this long (default: never; bench, publish: 30)"},
    [OPTION_JSON] = {"--json", NULL, "print one JSON object"},
    [OPTION_HELP] = {"--help", NULL, "show this help"},
    [OPTION_VERSION] = {"--version", NULL, "show the version"},
    [OPTION_DIM] = {"--dim", "N", "values in a row"},
    [OPTION_ROWS] = {"--rows", "N", "a dense table, with ids 0 to N-1"},
    [OPTION_SPARSE] = {"--sparse", NULL, "an empty table that takes 64-bit ids"},
    [OPTION_KEYS] = {"--keys", "string", "a sparse table whose keys are strings"},
    [OPTION_ATTRIBUTES] = {"--attributes", "LIST",
                           "names and types, such as price:float; for update, values as JSON"},
    [OPTION_FORMAT] = {"--format", "NAME", "the file's format (default: recognised by content)"},
    [OPTION_TENSOR] = {"--tensor", "NAME", "the tensor that holds the rows"},
    [OPTION_IDS_TENSOR] = {"--ids-tensor", "NAME", "the tensor that holds their ids, or none"},
    [OPTION_TAGS_TENSOR] = {"--tags-tensor", "NAME", "the tensor that holds their tags"},
    [OPTION_ALL] = {"--all", NULL, "load every table of a checkpoint, as TABLE/<name>"},
    [OPTION_PACKING] = {"--packing", "NAME",
                        "torch_int8, torch_int4, fbgemm_int8, fbgemm_int4 or fbgemm_float16"},
    [OPTION_IDS_PATH] = {"--ids-path", "FILE", "a file with an id for each row"},
    [OPTION_ID_COLUMN] = {"--id-column", "COLUMN",
                          "of a text file: its name, its number from 1, or none"},
    [OPTION_LABEL_COLUMN] = {"--label-column", "COLUMN", "the column that holds each row's word"},
    [OPTION_SKIP_COLUMNS] = {"--skip-columns", "LIST", "columns to leave out, or none"},
    [OPTION_HEADER_LINES] = {"--header-lines", "N", "lines above the first row"},
    [OPTION_DECIMAL] = {"--decimal", "MARK", "point or comma"},
    [OPTION_MERGE] = {"--merge", NULL, "apply the file to the table as one write: a delta"},
    [OPTION_REPLACE] = {"--replace", NULL, "take the place of what has that name"},
    [OPTION_ROW_TYPE] = {"--row-type", "TYPE", "float32, float16, bfloat16, float8, int8 or int4"},
    [OPTION_PLACEMENT] = {"--placement", "WHERE", "auto (default), resident or cached"},
    [OPTION_CACHE_ROWS] = {"--cache-rows", "N", "give the table a GPU cache of its own"},
    [OPTION_POLICY] = {"--policy", "NAME", "of the cache: auto (default), lru or lfu"},
    [OPTION_FALLBACK_ID] = {"--fallback-id", "ID",
                            "the row read in place of an invalid or missing id"},
    [OPTION_SEARCH_COPY] = {"--search-copy", "TYPE",
                            "the CPU backend's narrow copy: auto (default), none, int8 or int4"},
    [OPTION_TTL] = {"--ttl-s", "SECONDS", "how long a sparse table keeps a row after its write"},
    [OPTION_MAX_ROWS] = {"--max-rows", "N", "the most rows of a sparse table; the oldest go"},
    [OPTION_TEMPORARY] = {"--temporary", NULL,
                          "a trial: nobody sees the table, and it ends with the command"},
    [OPTION_HOST_ROWS] = {"--host-rows", "N", "rows in memory; the rest are on disk, or remote"},
    [OPTION_REMOTE] = {"--remote", "[URL]",
                       "Redis or Valkey holds the rows; create and load take no URL"},
    [OPTION_REMOTE_USER] = {"--remote-user", "NAME", "the store's user"},
    [OPTION_REMOTE_PASSWORD_FILE] = {"--remote-password-file", "FILE",
                                     "a file with the store's password"},
    [OPTION_REMOTE_CA_FILE] = {"--remote-ca-file", "FILE",
                               "for rediss://, the authorities to trust"},
    [OPTION_REMOTE_CERT_FILE] = {"--remote-cert-file", "FILE", "the certificate to show the store"},
    [OPTION_REMOTE_KEY_FILE] = {"--remote-key-file", "FILE", "its private key"},
    [OPTION_POOL] = {"--pool", "HOW", "sum, mean or max of each bag (default bag: all ids)"},
    [OPTION_OFFSETS] = {"--offsets", "LIST", "where each bag starts, and then the number of ids"},
    [OPTION_LENGTHS] = {"--lengths", "LIST", "the size of each bag"},
    [OPTION_WEIGHTS] = {"--weights", "LIST", "one for each id, with --pool sum"},
    [OPTION_DTYPE] = {"--dtype", "TYPE", "of the results: float32, float16 or bfloat16"},
    [OPTION_BOUNDS] = {"--bounds", "MODE",
                       "for an id outside the table: error (default), warn or ignore"},
    [OPTION_FULL] = {"--full", NULL, "print every value of a row, with all its digits"},
    [OPTION_VALUES] = {"--values", "VECTORS", "one vector for each id"},
    [OPTION_OP] = {"--op", "OP", "set (default), add or codes"},
    [OPTION_TAGS] = {"--tags", "LIST", "one 64-bit mask for each id"},
    [OPTION_SOURCE] = {"--source", "NAME", "the stream that this write belongs to"},
    [OPTION_POSITION] = {"--position", "N",
                         "its place there: it changes nothing if the table has had that"},
    [OPTION_IF_POSITION] = {"--if-position", "N", "fail unless the table is at this position"},
    [OPTION_LIMIT] = {"--limit", "N", "stop after this many ids"},
    [OPTION_CURSOR] = {"--cursor", "CURSOR", "go on where an earlier scan stopped"},
    [OPTION_QUERY] = {"--query", "VECTORS", "the vectors to search with"},
    [OPTION_LIKE] = {"--like", "IDS", "search with the rows of these ids or words"},
    [OPTION_QUERY_TABLE] = {"--query-table", "TABLE", "the table that holds the rows of --like"},
    [OPTION_QUERY_OFFSETS] = {"--query-offsets", "LIST",
                              "split the vectors into queries of several"},
    [OPTION_K] = {"-k", "N", "results for each query (default: 10)"},
    [OPTION_METRIC] = {"--metric", "NAME", "dot (default), cosine or l2 (squared)"},
    [OPTION_EXCLUDE] = {"--exclude", "IDS", "rows to leave out"},
    [OPTION_EXCLUDE_OFFSETS] = {"--exclude-offsets", "LIST",
                                "split --exclude into one list for each query"},
    [OPTION_CANDIDATES] = {"--candidates", "IDS", "the only rows to search"},
    [OPTION_CANDIDATES_OFFSETS] = {"--candidates-offsets", "LIST",
                                   "split --candidates into one list for each query"},
    [OPTION_FILTER_ALL] = {"--filter-all", "MASK", "tags that a row must all have"},
    [OPTION_FILTER_ANY] = {"--filter-any", "MASK", "tags of which a row must have one"},
    [OPTION_FILTER_NONE] = {"--filter-none", "MASK", "tags that a row must not have"},
    [OPTION_WHERE] = {"--where", "JSON",
                      "a condition on attributes, such as {\"price\": {\"$lt\": 35}}"},
    [OPTION_BOOST] = {"--boost", "ATTRIBUTE", "add its value to each score"},
    [OPTION_BOOST_WEIGHT] = {"--boost-weight", "X", "multiply that value by this (default: 1)"},
    [OPTION_GROUP] = {"--group", "ATTRIBUTE", "keep only the best rows of each of its values"},
    [OPTION_GROUP_LIMIT] = {"--group-limit", "N", "how many of them (default: 1)"},
    [OPTION_THRESHOLD] = {"--threshold", "SCORE", "drop worse scores"},
    [OPTION_WORDS] = {"--words", NULL,
                      "take every id for a word or key, even a number, and print words"},
    [OPTION_IF_GENERATION] = {"--if-generation", "N", "fail unless the table is this generation"},
    [OPTION_DEVICE] = {"--device", "N", "run on this one of the daemon's devices, counted from 0"},
    [OPTION_CONNECTIONS] = {"--connections", "N", "connections to send on (default: 1)"},
    [OPTION_DEPTH] = {"--depth", "N", "open requests on each (default: 1; 16 with a rate)"},
    [OPTION_THREADS] = {"--threads", "N",
                        "sending threads (default: up to a third of the processors)"},
    [OPTION_RATE] = {"--rate", "N", "requests a second, whether or not replies keep up"},
    [OPTION_SWEEP] = {"--sweep", "LIMIT",
                      "find the highest rate whose p99 is within this, such as 200us"},
    [OPTION_ARRIVALS] = {"--arrivals", "HOW", "with a rate: fixed (default) or poisson"},
    [OPTION_DURATION] = {"--duration", "SECONDS",
                         "of a measurement (default: 5; 2 in a sweep; all of a trace)"},
    [OPTION_WARMUP] = {"--warmup", "SECONDS",
                       "before each measurement (default: a fifth of it; 0 for a trace)"},
    [OPTION_MIX] = {"--mix", "WEIGHTS",
                    "such as lookup=90,prefetch=5,update=4,topk=1 (default: lookup)"},
    [OPTION_IDS] = {"--ids", "N", "ids in a request, or samples with dlrm (default: 256)"},
    [OPTION_BAG] = {"--bag", "N", "sum the ids in bags of this size"},
    [OPTION_QUERIES] = {"--queries", "N", "queries in a topk request (default: 1)"},
    [OPTION_BUFFERS] = {"--buffers", "WHERE", "where results go: inline (default), host or gpu"},
    [OPTION_INPUTS] = {"--inputs", "WHERE",
                       "where ids and vectors lie (default: host with buffers, else inline)"},
    [OPTION_DISTRIBUTION] = {"--distribution", "NAME",
                             "of the ids: uniform (default), zipf or dlrm"},
    [OPTION_EXPONENT] = {"--exponent", "S", "of zipf and dlrm (default: 1.05)"},
    [OPTION_TRACE] = {"--trace", "FILE",
                      "replay the ids of this file once, or those of standard input with -"},
    [OPTION_TRACE_FORMAT] = {"--trace-format", "NAME",
                             "text (default), or binary le32, le64, be32 or be64"},
    [OPTION_LOOP] = {"--loop", NULL, "start the trace again when it ends, which raises the hits"},
    [OPTION_SEED] = {"--seed", "N", "of the random ids (default: 0)"},
    [OPTION_VERIFY] = {"--verify", NULL, "check the values of every reply"},
    [OPTION_OVERWRITE] = {"--overwrite", NULL,
                          "let updates replace rows of TABLE with generated values"},
    [OPTION_REDIS] = {"--redis", "ADDRESS",
                      "compare with MGET on the Redis at this socket or HOST:PORT"},
    [OPTION_SVG] = {"--svg", "FILE", "write the plot there too"},
    [OPTION_INTERVAL] = {"--interval", "SECONDS", "between updates (default: 1)"},
    [OPTION_FRAMES] = {"--count", "N", "stop after this many updates"},
    [OPTION_SORT] = {"--sort", "COLUMN", "requests (default), ids, p99, memory or name"},
};

static bool is_option(const char *word)
{
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1]));
}

/* The word's option, or OPTION_COUNT. `*attached` is the value in "--name=value" or "-k5". */
static enum cli_option find_option(const char *word, const char **attached)
{
    *attached = NULL;
    if (strcmp(word, "-h") == 0)
        return OPTION_HELP;
    for (enum cli_option option = 0; option < OPTION_COUNT; option++) {
        const size_t length = strlen(cli_options[option].name);
        if (strncmp(word, cli_options[option].name, length) != 0)
            continue;
        const char *rest = word + length;
        if (*rest == '=' || (word[1] != '-' && isdigit((unsigned char)*rest)))
            *attached = rest + (*rest == '=');
        if (*attached || *rest == '\0')
            return option;
    }
    return OPTION_COUNT;
}

/* Takes the option at `*position`, and moves that to the last word that it uses. */
static enum status_code take_option(char **words, size_t count, size_t *position,
                                    struct cli_line *line, struct status *status)
{
    const char *value;
    const enum cli_option option = find_option(words[*position], &value);
    if (option == OPTION_COUNT)
        return status_fail(status, STATUS_BAD_REQUEST, "unknown option %s", words[*position]);
    const struct cli_option_info *info = &cli_options[option];
    if (!info->value && value)
        return status_fail(status, STATUS_BAD_REQUEST, "%s takes no value", info->name);
    if (info->value && info->value[0] == '[' && !value) {
        if (*position + 1 < count && strstr(words[*position + 1], "://"))
            value = words[++*position];
    } else if (info->value && !value) {
        if (*position + 1 == count || strncmp(words[*position + 1], "--", 2) == 0)
            return status_fail(status, STATUS_BAD_REQUEST, "%s needs its %s", info->name,
                               info->value);
        value = words[++*position];
    }
    if (value && line->values[option])
        return status_fail(status, STATUS_BAD_REQUEST, "%s is given twice", info->name);
    line->values[option] = value ? value : "";
    return STATUS_OK;
}

enum status_code cli_line_parse(char **words, size_t count, struct cli_line *line,
                                struct status *status)
{
    *line = (struct cli_line){.operands = words};
    enum status_code code = STATUS_OK;
    bool options_ended = false;
    for (size_t i = 0; i < count; i++) {
        struct status later;
        if (options_ended || !is_option(words[i]))
            words[line->operand_count++] = words[i];
        else if (strcmp(words[i], "--") == 0)
            options_ended = true;
        else if (code == STATUS_OK)
            code = take_option(words, count, &i, line, status);
        else
            take_option(words, count, &i, line, &later);
    }
    return code;
}
