/* hotrow-perf: its options. docs/development/benchmarks.md describes the method and the JSON. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "tests/bench/harness/harness.h"

enum {
    EXIT_USAGE = 2,
    MOST_BUDGET_MS = 3600000,
};

static const char usage[] =
    "usage: hotrow-perf [OPTION]... [CASE | PREFIX]...\n"
    "Times hotrow beside its floors and peers, and checks every result.\n\n"
    "  --list            name the cases, and run none\n"
    "  --backend NAME    auto (default), cuda or cpu\n"
    "  --warmup MS       time spent warming up each call (default 25)\n"
    "  --repeat MS       time spent repeating it (default 100)\n"
    "  --quantiles LIST  the quantiles to report (default 0.5,0.2,0.8)\n"
    "  --json FILE       write the results there too, after each case\n"
    "  --no-peers        leave out the Python peers\n"
    "  --small           tiny inputs: check the cases, and judge no target\n\n"
    "  hotrow-perf lookup/ cache/hits --json results.json\n";

static bool parse_budget(const char *text, double *budget_ms)
{
    char *end;
    *budget_ms = strtod(text, &end);
    return end != text && *end == '\0' && *budget_ms >= 0 && *budget_ms <= MOST_BUDGET_MS;
}

static bool parse_backend(const char *text, enum backend_choice *choice)
{
    for (*choice = BACKEND_AUTO; backend_choice_names[*choice]; ++*choice)
        if (strcmp(text, backend_choice_names[*choice]) == 0)
            return true;
    return false;
}

/* Returns what the option's value should have been, or NULL. */
static const char *apply_option(int option, const char *value, struct bench_options *options)
{
    switch (option) {
    case 'b':
        return parse_backend(value, &options->backend) ? NULL : "auto, cuda or cpu";
    case 'w':
    case 'r':
        return parse_budget(value, option == 'w' ? &options->warmup_ms : &options->repeat_ms)
                   ? NULL
                   : "0 to 3600000 milliseconds";
    case 'q':
        return summary_parse_quantiles(value, &options->quantiles)
                   ? NULL
                   : "1 to 16 numbers from 0 to 1, with commas between them";
    case 'j':
        options->json_path = value;
        return NULL;
    case 'n':
        options->peers = false;
        return NULL;
    default:
        options->small = true;
        return NULL;
    }
}

static bool patterns_are_known(const struct bench_options *options)
{
    for (size_t i = 0; i < options->pattern_count; i++) {
        const struct bench_case *entry = harness_cases();
        while (entry && !harness_selects(options->patterns[i], entry))
            entry = entry->next;
        if (!entry) {
            fprintf(stderr, "hotrow-perf: no case starts with \"%s\"; --list names them\n",
                    options->patterns[i]);
            return false;
        }
    }
    return true;
}

static int list_cases(void)
{
    for (const struct bench_case *entry = harness_cases(); entry; entry = entry->next)
        printf("%-26s %s\n", entry->name, entry->summary);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    static const struct option known[] = {
        {"backend", required_argument, NULL, 'b'}, {"warmup", required_argument, NULL, 'w'},
        {"repeat", required_argument, NULL, 'r'},  {"quantiles", required_argument, NULL, 'q'},
        {"json", required_argument, NULL, 'j'},    {"no-peers", no_argument, NULL, 'n'},
        {"small", no_argument, NULL, 's'},         {"list", no_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},          {0},
    };
    struct bench_options options = {
        .warmup_ms = 25, .repeat_ms = 100, .quantiles = {{0.5, 0.2, 0.8}, 3}, .peers = true};
    for (int option, index = 0; (option = getopt_long(argc, argv, "", known, &index)) != -1;) {
        if (option == 'h' || option == '?') {
            fputs(usage, option == 'h' ? stdout : stderr);
            return option == 'h' ? EXIT_SUCCESS : EXIT_USAGE;
        }
        if (option == 'l')
            return list_cases();
        const char *expected = apply_option(option, optarg, &options);
        if (expected) {
            fprintf(stderr, "hotrow-perf: --%s is \"%s\", but must be %s\n", known[index].name,
                    optarg, expected);
            return EXIT_USAGE;
        }
    }
    options.patterns = argv + optind;
    options.pattern_count = (size_t)(argc - optind);
    if (!patterns_are_known(&options))
        return EXIT_USAGE;
    setvbuf(stdout, NULL, _IOLBF, 0);
    log_set_level(LOG_LEVEL_WARNING);
    return harness_run(&options);
}
