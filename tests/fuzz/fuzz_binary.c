/* The input is a word2vec file, one of the benchmarks' vectors, a matrix of packed rows, or an
 * index of shards. It is also tried as a file of ids. */
#include "tests/fuzz/reader.h"

static const char *table;

void fuzz_start(void)
{
    static const char word2vec[] = "2 1\nking \0\0\0\x3f\nqueen \0\0\x80\xbf\n";
    static const char index[] = "{\"weight_map\": {\"rows\": \"shard\", \"b\": \"shard\"}}";
    static const char bytes[] = "\x21\xf0\0\0\0\x3f\0\0\x80\xbf\x01\x02\0\0\0\x40\0\0\x80\x3f";
    fuzz_seed(word2vec, sizeof word2vec - 1);
    fuzz_seed((uint32_t[]){2, 0x3f000000, 0, 2, 0xbf800000, 0x7f800000}, 24);
    fuzz_seed((uint32_t[]){2, 1, 0x3f000000, 0xbf800000}, 16);
    fuzz_seed(index, sizeof index - 1);
    fuzz_seed("id\n7\n-9\n", 8);
    fuzz_seed_file(
        files_write_npy("seed", &(struct files_tensor){NULL, "|u1", 2, {2, 10}, bytes, false}));
    fuzz_seed_file(
        files_write_npy("seed", &(struct files_tensor){NULL, "<i8", 1, {2}, bytes, false}));
    fuzz_seed("\2\0\0\0ab\2\0\0\0cd", 12);
    fuzz_seed("2 1\na b \0\0\0\x3f"
              "c \0\0\0\x3f",
              18);
    fuzz_seed_file(files_write_npy_raw(
        "seed", 1, "{'descr':'<U1','fortran_order':False,'shape':(2,)}", U"a\u00e9", 8));
    fuzz_seed_file(files_write_safetensors(
        "seed",
        (struct files_tensor[]){{"w", "U8", 2, {2, 2}, bytes, false},
                                {"w_qscale", "F16", 2, {2, 1}, bytes, false},
                                {"w_qbias", "F16", 2, {2, 1}, bytes, false}},
        3));
    table = files_write_table("shard", 2, 1, (float[]){1, 2});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    reader_try(data, size, (struct source_options){0});
    static const char *const named[] = {"bvecs", "u8bin", "f16bin"};
    reader_try(data, size, (struct source_options){.format = named[size % 3]});
    for (enum packing packing = PACKING_TORCH_INT8; packing <= PACKING_FBGEMM_FLOAT16; packing++)
        reader_try(data, size,
                   (struct source_options){.packing = packing, .dim = {size % 4 > 0, size % 4}});
    reader_try(data, size,
               (struct source_options){.path = table,
                                       .keys = SOURCE_KEYS_STRING,
                                       .text.id_column = size % 2 ? "id" : NULL});
    reader_try(data, size, (struct source_options){.path = table});
    return 0;
}
