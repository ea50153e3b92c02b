/* The input is a text file: CSV, TSV, GloVe or word2vec. Its size picks the arguments. */
#include "tests/fuzz/reader.h"

void fuzz_start(void)
{
    static const char *const seeds[] = {
        "0.5,-1.25,3\n40,1e-3,nan\n",
        "a -0.0012345 1.6777217 +1e-05 0.123456789 1.0000000596046448\n",
        "\xef\xbb\xbfTitle;;\r\nid;x;y\r\n7;0,5;2\r\n;;\r\n-9;1,25;3\r\n",
        ",0,1\n0,\"1.5\",2\n1,3,4.5\n",
        "word\tvector\n\"a\"\"b\"\t\"[1, 2.5]\"\nc\t{3,4}\n",
        "2 2\nking 0.5 1 \n. . . 2 3.5 \n",
        "id,x,n,f,s,a,b\n7,0.5,true,1.5,\"a\"\"\",1|2,\"['a', \"\"\\u00e9\"\"]\"\n8,1,,NA,,[],{}\n",
        "[[0.5, 1], # a\n [2,\n3]]\n",
        "id,v\n7,\"[0.5\n 1]\"\n8,0.5|1\n",
        "2 2\n\"a \\\"b\" 1 2\n  3 4\n",
        "# x y\r1.5 2\r\r3 4.5\r",
    };
    for (size_t i = 0; i < sizeof seeds / sizeof *seeds; i++)
        fuzz_seed(seeds[i], strlen(seeds[i]));
    fuzz_seed(u"\ufeffa\t1.5\n", 14);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct source_options arguments[] = {
        {.format = "glove"},
        {.keys = SOURCE_KEYS_STRING},
        {.format = "tsv", .text.decimal = DECIMAL_COMMA},
        {.text = {.id_column = "1", .decimal = DECIMAL_POINT}},
        {.text = {.label_column = "2", .skip_columns = "1", .header_lines = {true, 1}}},
        {.text = {.id_column = "none", .skip_columns = "x"}},
    };
    reader_try(data, size, (struct source_options){0});
    reader_try(
        data, size,
        (struct source_options){.attributes = "n:int,f:float,s:string,a:int_set,b:string_set"});
    reader_try(data, size, arguments[size % (sizeof arguments / sizeof *arguments)]);
    return 0;
}
