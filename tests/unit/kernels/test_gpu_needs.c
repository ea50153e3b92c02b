/* What is said of a driver, a card or a kernel that the CUDA backend cannot use. */
#include <string.h>

#include "kernels/gpu_needs.h"
#include "tests/support/files.h"

static struct status status;

static void expect_lack(enum status_code code, const char *words)
{
    ck_assert_int_eq(code, STATUS_UNAVAILABLE);
    ck_assert_msg(strstr(status.message, words), "no \"%s\" in: %s", words, status.message);
}

static void expect_cause(struct gpu_driver driver, const char *words)
{
    driver.runtime_version = 13000;
    driver.error = "unknown error";
    gpu_driver_inspect(files_folder(), &driver);
    expect_lack(gpu_driver_explain(&driver, &status), words);
}

/* A machine is put together piece by piece, and each time the next piece is named. */
START_TEST(the_missing_part_of_a_driver_is_named)
{
    const struct gpu_driver current = {.version = 13010};
    expect_cause((struct gpu_driver){0}, "there is no NVIDIA driver");
    expect_cause(current, "the kernel module nvidia is not loaded");
    files_make_folder("sys");
    files_make_folder("sys/module");
    files_make_folder("sys/module/nvidia");
    expect_cause((struct gpu_driver){0}, "libcuda.so.1");
    expect_cause((struct gpu_driver){.version = 12040},
                 "is for CUDA 12.4, but this build needs CUDA 13");
    expect_cause(current, "/dev/nvidiactl is missing");
    files_make_folder("dev");
    files_write("dev/nvidiactl", "", 0);
    expect_cause(current, "/dev/nvidia-uvm is missing");
    files_make_folder("dev/nvidia-uvm");
    expect_cause(current, "cannot open the device node /dev/nvidia-uvm: Is a directory");
    files_remove("dev/nvidia-uvm");
    files_write("dev/nvidia-uvm", "", 0);
    expect_cause((struct gpu_driver){.version = 13000, .visible_devices = "7"},
                 "CUDA_VISIBLE_DEVICES is \"7\"");
    expect_cause(current, "no GPU was found (unknown error)");
}
END_TEST

static struct gpu_card sound_card(void)
{
    return (struct gpu_card){.name = "Card",
                             .capability = 80,
                             .unified_addressing = true,
                             .registers_host_memory = true,
                             .keeps_host_addresses = true,
                             .virtual_memory = true,
                             .exports_descriptors = true,
                             .granularity = REGION_UNIT};
}

#define EXPECT_CARD_LACK(field, value, words)                                                      \
    do {                                                                                           \
        struct gpu_card card = sound_card();                                                       \
        card.field = (value);                                                                      \
        expect_lack(gpu_card_check(&card, &status), words);                                        \
    } while (0)

START_TEST(what_a_card_lacks_is_named)
{
    EXPECT_CARD_LACK(capability, 75, "Card has compute capability 7.5, but 8.0 or later");
    EXPECT_CARD_LACK(prohibited, true, "compute mode");
    EXPECT_CARD_LACK(unified_addressing, false, "unified addressing");
    EXPECT_CARD_LACK(registers_host_memory, false, "cudaHostRegister");
    EXPECT_CARD_LACK(keeps_host_addresses, false, "at its own address");
    EXPECT_CARD_LACK(virtual_memory, false, "virtual memory management");
    EXPECT_CARD_LACK(granularity, 2 * REGION_UNIT, "units of 4194304 bytes");
    EXPECT_CARD_LACK(missing_function, "cuMemMap", "lacks the function cuMemMap");
}
END_TEST

START_TEST(a_card_that_cannot_export_memory_serves_without_buffers)
{
    struct gpu_card card = sound_card();
    ASSERT_OK(gpu_card_check_buffers(&card, &status), &status);
    card.exports_descriptors = false;
    ASSERT_OK(gpu_card_check(&card, &status), &status);
    expect_lack(gpu_card_check_buffers(&card, &status), "POSIX file descriptor");
}
END_TEST

START_TEST(a_driver_that_makes_no_host_memory_is_named_and_serves)
{
    struct gpu_card card = sound_card();
    ASSERT_OK(gpu_card_check_host_pieces(&card, &status), &status);
    card.host_pieces_error = "invalid argument";
    ASSERT_OK(gpu_card_check(&card, &status), &status);
    expect_lack(gpu_card_check_host_pieces(&card, &status), "HOST_NUMA: invalid argument");
}
END_TEST

START_TEST(static_and_dynamic_shared_memory_count_together)
{
    struct gpu_kernel kernel = {.name = "finish",
                                .threads = 1024,
                                .thread_limit = 1024,
                                .static_bytes = 17056,
                                .dynamic_bytes = 4012 * sizeof(uint64_t),
                                .shared_limit = 48 << 10};
    ASSERT_OK(gpu_kernel_check(&kernel, &status), &status);
    kernel.dynamic_bytes += sizeof(uint64_t);
    expect_lack(gpu_kernel_check(&kernel, &status), "but 49160 are needed by finish");
    kernel.thread_limit = 768;
    expect_lack(gpu_kernel_check(&kernel, &status), "768 threads a block, but 1024");
}
END_TEST

SUITE(gpu_needs)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_test(tests, the_missing_part_of_a_driver_is_named);
    tcase_add_test(tests, what_a_card_lacks_is_named);
    tcase_add_test(tests, a_card_that_cannot_export_memory_serves_without_buffers);
    tcase_add_test(tests, a_driver_that_makes_no_host_memory_is_named_and_serves);
    tcase_add_test(tests, static_and_dynamic_shared_memory_count_together);
}
