/* With HOTROW_FUZZ_BLIND set, libFuzzer sees no coverage. It keeps the seeds and nothing else, so
 * the inputs that it makes of them follow from -seed alone, whatever the target's threads do. */
#include <stdlib.h>

#include "tests/fuzz/fuzz.h"

void __real___sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *end);
void __wrap___sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *end);
void __real___sanitizer_cov_pcs_init(const uintptr_t *start, const uintptr_t *end);
void __wrap___sanitizer_cov_pcs_init(const uintptr_t *start, const uintptr_t *end);
int __real_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int __wrap_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

extern _Thread_local uintptr_t __sancov_lowest_stack;

/* libFuzzer keeps an input that sets one of these for the first time. */
__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t marks[256];

static bool blind;

void __wrap___sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *end)
{
    blind = getenv("HOTROW_FUZZ_BLIND") != NULL;
    if (!blind)
        __real___sanitizer_cov_8bit_counters_init(start, end);
}

void __wrap___sanitizer_cov_pcs_init(const uintptr_t *start, const uintptr_t *end)
{
    if (!blind)
        __real___sanitizer_cov_pcs_init(start, end);
}

/* The first input is empty, and the seeds follow. */
int __wrap_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static size_t inputs;
    const uintptr_t lowest = __sancov_lowest_stack;
    const int result = __real_LLVMFuzzerTestOneInput(data, size);
    if (!blind)
        return result;
    __sancov_lowest_stack = lowest;
    if (inputs <= fuzz_seed_count())
        marks[inputs++ % sizeof marks] = 1;
    return result;
}
