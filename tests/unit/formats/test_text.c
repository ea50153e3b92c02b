/* Tables as text: the ways in which people save them, what is refused, and large files. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/half.h"
#include "common/base/number.h"
#include "tests/support/sources.h"

enum row_keys {
    DENSE,
    IDS,
    WORDS
};

static const float values[] = {0.5F, -1.25F, 3, 40, 0.125F, -6.5F};

static const struct {
    const char *text;
    enum row_keys keys;
    struct text_options options;
} saved[] = {
    {.text = "0.5,-1.25,3\n40,0.125,-6.5\n"},
    {.text = "0.5,-1.25,3\n40,0.125,-6.5"},
    {.text = "\xef\xbb\xbf"
             "0.5,-1.25,3\r\n40,0.125,-6.5\r\n"},
    {.text = "0.5,-1.25,3\r40,0.125,-6.5\r"},
    {.text = "\n\n 0.5 , -1.25 , +3  \n\n  \n40, .125, -65e-1 \n\n,,\n"},
    {.text = "0.5\t-1.25\t3\t\n40\t0.125\t-6.5\t\n"},
    {.text = "5.000000000000000000e-01 -1.25E+00   3 \n40 0.125 -6.5 \n"},
    {.text = "0.5|-1.25|3\n40|0.125|-6.5\n"},
    {.text = "0,5;-1,25;3\n40;0,125;-6,5\n"},
    {.text = "0.5;-1.25;3\n40;0.125;-6.5\n"},
    {.text = "0,5\t-1,25\t3\n40\t0,125\t-6,5\n"},
    {.text = "0,5 -1,25 3\n40 0,125 -6,5\n"},
    {.text = "\"0,5\",\"-1,25\",3\n40,\"0,125\",\"-6,5\"\n"},
    {.text = "\"x\",\"y\",\"z\"\n\"0.5\",\"-1.25\",\"3\"\n\"40\",\"0.125\",\"-6.5\"\n"},
    {.text =
         "sep=;\nItem vectors;;\nExported on 2024-01-02\n;;\nx;y;z\n0,5;-1,25;3\n40;0,125;-6,5\n"},
    {.text = "Vectors of 2024\n\nx y z\n0.5 -1.25 3\n40 0.125 -6.5\n"},
    {.text = "# x y z\n0.5 -1.25 3\n40 0.125 -6.5\n# the end\n"},
    {.text = ",x,y,z\n,0.5,-1.25,3\n,40,0.125,-6.5\n"},
    {.text = "[0.5, -1.25, 3]\n[40, 0.125, -6.5]\n"},
    {.text = "vector\n\"0.5,-1.25,3\"\n\"40,0.125,-6.5\"\n"},
    {"0,1,2\n0.5,-1.25,3\n40,0.125,-6.5\n", .options.header_lines = {true, 1}},
    {"7,0.5,-1.25,3,a\n-9,40,0.125,-6.5,b\n", .options.skip_columns = "1, 5"},
    {.text = "id,x,y,z\n7,0.5,-1.25,3\n-9,40,0.125,-6.5\n", IDS},
    {.text = "x;y;z;movieId\n0,5;-1,25;3;7\n40;0,125;-6,5;-9\n", IDS},
    {.text = "id,1,2,3\n7,0.5,-1.25,3\n-9,40,0.125,-6.5\n", IDS},
    {.text = "Title\n\"\"\nid,x,y,z\n,,,\n7,0.5,-1.25,3\n-9,40,0.125,-6.5\n", IDS},
    {"7.00e+00 0.5 -1.25 3\n-9.00e+00 40 0.125 -6.5\n", IDS, {.id_column = "1"}},
    {.text = ",0,1,2\n7,0.5,-1.25,3\n-9,40,0.125,-6.5\n", IDS},
    {.text = ",item_id,x,y,z\n0,7.0,0.5,-1.25,3\n1,-9.0,40,0.125,-6.5\n", IDS},
    {.text = "7,\"[0.5, -1.25, 3]\"\n-9,\"[40, 0.125, -6.5]\"\n", IDS},
    {.text = "item,embedding\n7,[ 0.5  -1.25  3.  ]\n-9,[40.  0.125 -6.5]\n", IDS},
    {.text = "7;\"0,5;-1,25;3\"\n-9;\"40;0,125;-6,5\"\n", IDS},
    {.text = "id,v\n7,\"[0.5  -1.25\n 3.]\"\n-9,\"[40. 0.125\n -6.5]\"\n", IDS},
    {.text = "7,0.5|-1.25|3\n-9,40.0|0.125|-6.5\n", IDS},
    {.text = "id,v\n7,0.5;-1.25;3\n-9,40.0;0.125;-6.5\n", IDS},
    {.text = ",,,\n7,[0.5 -1.25 3]\n-9,[40 0.125 -6.5]\n", IDS},
    {"7.000000,0.5,-1.25,3\n-9.000000,40,0.125,-6.5\n", IDS, {.id_column = "1"}},
    {"\"V1\" \"V2\" \"V3\"\n\"7\" 0.5 -1.25 3\n\"-9\" 40 0.125 -6.5\n", IDS, {.id_column = "1"}},
    {.text = "7\t{0.5,-1.25,3}\n-9\t{40,0.125,-6.5}\n", IDS},
    {.text = "7\t0.5,-1.25,3\n-9\t40,0.125,-6.5\n", IDS},
    {"2 3\n7 0.5 -1.25 3\n-9 40 0.125 -6.5\n", IDS, {.id_column = "1"}},
    {"city,user,x,y,z\n\"Rome, Italy\",7,0.5,-1.25,3\n,-9,40,0.125,-6.5\n",
     IDS,
     {.id_column = "User", .skip_columns = "city"}},
    {.text = "king 0.5 -1.25 3\n\"\xff 40 0.125 -6.5\n", WORDS},
    {.text = "2 3\r\nking 0.5 -1.25 3 \r\n\"\xff 40 0.125 -6.5 \r\n", WORDS},
    {.text = "Word vectors\nking 0.5 -1.25 3\n\n\"\xff 40 0.125 -6.5\n", WORDS},
    {.text = "word,x,y,z\nking,0.5,-1.25,3\n\"\"\"\xff\",40,0.125,-6.5\n", WORDS},
    {.text = "king\t0.5 -1.25 3\n\"\xff\t40 0.125 -6.5\n", WORDS},
    {"0.5,king,-1.25,3\n40,\"\xff,0.125,-6.5\n", WORDS, {.label_column = "2"}},
};

static const char *write_text(const char *text)
{
    return files_write("TABLE.TXT", text, strlen(text));
}

static struct labels labels_of(struct source_options options)
{
    struct source source = sources_open(options);
    struct labels labels;
    struct status status;
    ck_assert(source.has_labels);
    ASSERT_OK(source_take_labels(&source, &labels, &status), &status);
    source_close(&source);
    return labels;
}

static int64_t find(const struct labels *labels, const char *word)
{
    return labels_find(labels, word, strlen(word));
}

START_TEST(every_way_of_saving_gives_the_same_table)
{
    const struct source_options options =
        SOURCE_AT(write_text(saved[_i].text), .text = saved[_i].options);
    ck_assert_int_eq(sources_assert_values(options, 2, 3, values), ROW_FLOAT32);
    struct source source = sources_open(options);
    ck_assert_int_eq(source.has_ids, saved[_i].keys == IDS);
    ck_assert_int_eq(source.has_labels, saved[_i].keys == WORDS);
    source_close(&source);
    if (saved[_i].keys == IDS)
        sources_assert_ids(options, 2, (int64_t[]){7, -9});
    if (saved[_i].keys == WORDS) {
        struct labels labels = labels_of(options);
        ck_assert(find(&labels, "king") == 0 && find(&labels, "\"\xff") == 1);
        labels_free(&labels);
    }
}
END_TEST

static const struct {
    const char *text;
    const char *words;
    struct text_options options;
} faulty[] = {
    {.text = "1.5,2,3\n4,5\n7,8.5,9\n", "line 2: it has 2 fields, but the other rows have 3"},
    {.text = "1.5,2\n4.5,5,6\n7,8.5,9\n", "line 1: it has 2 fields"},
    {.text = "1.5,2,3\n7,8.5,9\n\n4,5,6,7\n", "line 4: it has 4 fields"},
    {.text = "a 1.5 2\nb 3 4\nc\n", "line 3: it has 1 field,"},
    {.text = "a 1.5\nb 3 4.5\nc 5 6\n", "line 1: it has 2 fields"},
    {.text = "w,x,y\na,,\nb,1.5,2\nc,3,4.5\n", "line 2: column 2: \"\" is empty"},
    {.text = "N/A,N/A\n1.5,2\n3,4.5\n", "line 1: column 1: \"N/A\" is not a number"},
    {.text = "abc,2.5\n1.5,2\n3,4.5\n", "line 1: column 1: \"abc\" is not a number"},
    {.text = "5%,2.5\n6%,2\n7%,4.5\n", "line 1: column 1: \"5%\" is not a number"},
    {.text = "1.5,2.5\n3,0x10\n", "column 2"},
    {.text = "1.5,2.5\n3,1e39\n", "line 2: column 2: \"1e39\" is too large for float32"},
    {.text = "1.5,2.5\n-1e400,3\n", "line 2: column 1: \"-1e400\" is too large for float32"},
    {.text = "1.5,2.5\n+-3,4\n5,6\n", "line 2: column 1: \"+-3\" is not a number"},
    {.text = "1.5,2.5\nnan(1),4\n5,6\n", "line 2: column 1: \"nan(1)\" is not a number"},
    {.text = "1.5,2.5\n,\n3,4\n", "line 2 has only empty fields"},
    {.text = "1,5;2,5\n3.5;4\n", "line 2: column 1: \"3.5\" has not the file's decimal mark"},
    {.text = "1.234,5;2,5\n3;4\n5;6\n", "line 1: column 1: \"1.234,5\" is not a number"},
    {.text = "1,234\t5\n6\t7,890\n", "set decimal"},
    {.text = "1.234;5\n6;7.890\n", "set decimal"},
    {.text = "7\t3,4\n8\t5,6\n", "set decimal", {.id_column = "1"}},
    {.text = "0,1,2\n0.5,1.5,2.5\n", "set header_lines to 1 or 0"},
    {.text = "0.5,7,1.5\n2.5,3,3.5\n", "column 2, with \"7\", has whole numbers"},
    {.text = "0.5,1.5,7.0\n2.5,3.5,3.0\n1.5,0.5,9.0\n", "column 3, with \"7.0\", has whole"},
    {.text = "7,0.5,1.5\n", "column 1, with \"7\", has whole numbers"},
    {.text = ",x,sku\n0,0.5,7\n1,1.5,3\n", "column 3, with \"7\", has whole numbers"},
    {.text = "[7, 0.5, 1.5]\n[3, 2.5, 3.5]\n", "has whole numbers in place 1 of its vectors"},
    {.text = "[[0.5, 7.0],\n [2.5, 3.0]]\n", "has whole numbers in place 2 of its vectors"},
    {.text = ",v\n0,\"[7, 0.5]\"\n1,\"[3, 2.5]\"\n", "has whole numbers in place 1 of its"},
    {.text = "0,9,4\n1,3,8\n2,7,8\n3,5,1\n", "column 1, with \"0\", has whole numbers unlike"},
    {.text = "9,7001,4\n3,512,8\n7,90210,8\n5,77,1\n", "column 2, with \"7001\", has whole"},
    {.text = "[9 4 10]\n[3 8 11]\n[7 8 12]\n[5 1 13]\n", "in place 3 of its vectors"},
    {.text = "7,0.5,1.5\n8,2.5,3.5\n", "column 1, with \"7\", has whole numbers"},
    {.text = "0.5,1.5,1\n2.5,3.5,0\n1,2,0\n3,4,1\n", "column 3, with \"1\", has whole numbers"},
    {.text = "0.5,7.0\n1.5,3.0\n2.5,9.0\n3.5,5.0\n", "column 2, with \"7.0\", has whole numbers"},
    {.text = "x,sku,y\n0.5,7,1\n1,3,2.5\n2,9,3\n3,5,4\n", "column 2, with \"7\", has whole"},
    {.text = ",x,sku\n0,0.5,7e0\n1,1,3e0\n2,2,9e0\n3,3,5e0\n", "column 3, with \"7e0\", has"},
    {.text = "7,0.5,1.5,1\n8,2.5,3.5,0\n", "column 1, with \"7\", has whole numbers"},
    {.text = "7.0e+00 5.0e-01\n8.0e+00 2.5e+00\n", "with \"7.0e+00\", has whole numbers"},
    {.text = ",item,x,y\n0,7,0.5,1\n1,8,1.5,2.5\n2,9,3,4\n3,5,6,7\n",
     "column 2, with \"7\", has whole"},
    {.text = "a,0.5,1,1999\nb,1.5,2.5,2004\nc,3,4,1999\nd,5,6,2010\n", "set skip_columns to none"},
    {"7,0.5,1,1\n8,1.5,2.5,0\n9,3,4,0\n5,6,7,1\n", "column 4, with \"1\"", {.id_column = "1"}},
    {.text = "0,1,2,3\n0.5,1,2,3\n0,1,2,3\n4.5,5,6,7\n", "line 3 repeats the header"},
    {.text = ",0,1\r\na,0.5,1.5\r\n,0,1\r\nb,2.5,3.5\r\n", "line 3 repeats the header"},
    {.text = "id,x\n7,0.5\nB01,1.5\n8,2.5\n",
     "line 3: id \"B01\" is not a number; if the rows have"},
    {.text = "1,2,3,4\n0.5,1.5,2.5,3.5\n", "line 1 counts from 1"},
    {.text = "word,1,2,3\nking,0.5,1.5,2.5\n", "line 1 counts from 1"},
    {.text = "Title\n0 1 2 3\n0.5 1.5 2.5 3.5\n", "set header_lines to 2 or 1"},
    {.text = "x,y\n,\n1.5,2.5\n", "line 2 has only empty fields"},
    {.text = "id,x\n7,\"1,921.25\"\n8,\"2,345.5\"\n", "\"1,921.25\" is not a number; write plain"},
    {.text = "0,5;1.921,25\n1,5;-2.345.678,5\n", "column 2: \"1.921,25\" is not a number"},
    {.text = "king 0.5,1.5,2.5\nqueen 3.5,4.5,5.5\n", "a word and the first value"},
    {.text = "id,v\n7,\"[0.5  1.5\n 2.5\n", "line 3: the text ends before \"]\""},
    {.text = "\uff17\n0.5\n", "line 1: column 1: "},
    {.text = ",,\n0.5,1,2\n3.5,4,5\n", "line 1 has only empty fields"},
    {.text = "\n\t\n0.5\t1.5\n", "line 2 has only empty fields"},
    {"Title\n,\n0.5,1.5\n", "line 2 has only empty fields", {.header_lines = {true, 1}}},
    {.text = "\"\"\n0.5\n1.5\n", "line 1: column 1: \"\" is empty"},
    {.text = "?,?\n0.5,1\n", "line 1: column 1: \"?\" is not"},
    {.text = "x,y\nmissing,missing\n0.5,1\n2,3.5\n", "line 2: column 1: \"missing\" is not"},
    {.text = "v\n[]\n\"[0.5, 1]\"\n", "line 2: column 1: the vector has 0 values"},
    {.text = "\"[null, null]\"\n\"[0.5, 1]\"\n\"[2, 3]\"\n", "line 1: column 1: \"null\" is not"},
    {.text = "7.000000,0.500000\n8.000000,1.500000\n", "with \"7.000000\", has whole numbers"},
    {.text = "7.000,0.500\n8.000,1.500\n", "with \"7.000\", has whole numbers"},
    {.text = "7,00;0,50\n8,00;1,50\n", "with \"7,00\", has whole numbers"},
    {.text = "1.234567e+07 5e-01\n1.234568e+07 2.5e+00\n", "has whole numbers"},
    {.text = "\"V1\" \"V2\"\n\"1\" 3 4\n\"2\" 5 6\n", "column 1, with \"\"1\"\""},
    {.text = "2 2\na 0.5 1.5\nb 0.5 1.5 2.5\n", "line 3: it has 4 fields"},
    {.text = "2 2\na 0.5 1.5\n0.5 1.5\n", "line 3: it has 2 fields"},
    {.text = "5kg\n0.5\n", "line 1: column 1: "},
    {.text = "\"7\" 0.5 1.5\n\"8\" 2.5 3.5\n", "has whole numbers"},
    {.text = "id,city,x\n7,Rome,0.5\n8,Oslo,1.5\n", "column 2, with \"Rome\", seems to be no part"},
    {.text = "id,x\n7,0.5\n1.23457E+11,1.5\n", "line 3: id \"1.23457E+11\" has a point"},
    {.text = "7,\"[1, 2]\"\n8,\"[1, 2, 3]\"\n", "line 2: column 2: the vector has 3 values"},
    {.text = "3 2\na 1 2\nb 3 4\n", "promises 3 rows of 2 values, but from line 2 it has 2 of 2"},
    {.text = "2 5\na 1 2\nb 3 4\n", "promises 2 rows of 5 values"},
    {.text = "id,x,label\n7,0.5,1\n8,1.5,0\n", "column 3, with \"1\", seems to be no part"},
    {.text = "word,x\n,0.5\n,1.5\n", "line 2: column 1: \"\" is empty"},
    {.text = "a\x1b[0m,0.5\n", "offset 1 is not text"},
    {.text = "\xff\xfe", "it has no rows"},
    {.text = "\xef\xbb\xbf", "it has no rows"},
    {.text = "x,y\n", "no row of numbers"},
    {.text = "1::2::3\n4::5::6\n", "line 2 starts \"4::5::6\""},
    {.text = "\n \n", "it has no rows"},
};

START_TEST(a_faulty_or_ambiguous_file_is_refused)
{
    sources_assert_unreadable(SOURCE_AT(write_text(faulty[_i].text), .text = faulty[_i].options),
                              faulty[_i].words);
}
END_TEST

START_TEST(arguments_settle_what_is_ambiguous)
{
    const char *path = write_text("0,1\n2,3.5\n");
    sources_assert_values(SOURCE_AT(path, .text = {.header_lines = {true, 0}, .id_column = "none"}),
                          2, 2, (float[]){0, 1, 2, 3.5F});
    sources_assert_refused(SOURCE_AT(path, .text = {.header_lines = {true, 0}, .id_column = "3"}),
                           STATUS_NOT_FOUND, "its columns are 1 to 2");
    sources_assert_refused(
        SOURCE_AT(path, .text = {.header_lines = {true, 0}, .skip_columns = "1,2"}),
        STATUS_BAD_FILE, "no values");
    sources_assert_refused(SOURCE_AT(path, .tensor = "x"), STATUS_BAD_REQUEST, "no named tensors");
    path = write_text("1,250\t5\n6\t7,500\n");
    sources_assert_values(SOURCE_AT(path, .text.decimal = DECIMAL_COMMA), 2, 2,
                          (float[]){1.25F, 5, 6, 7.5F});
    path = write_text("king 0.5,1.5\nqueen 2.5,3.5\n");
    sources_assert_values(SOURCE_AT(path, .format = "glove"), 2, 2,
                          (float[]){0.5F, 1.5F, 2.5F, 3.5F});
    sources_assert_values(SOURCE_AT(path, .text.label_column = "1"), 2, 1, (float[]){1.5F, 3.5F});
    path = write_text("[7, 0.5]\n[3, 2.5]\n");
    sources_assert_values(SOURCE_AT(path, .text.id_column = "none"), 2, 2,
                          (float[]){7, 0.5F, 3, 2.5F});
    path = write_text("7 0.5\n8 1.5\n");
    sources_assert_values(SOURCE_AT(path, .format = "glove"), 2, 1, (float[]){0.5F, 1.5F});
    path = write_text(",item,x\n0,7,0.5\n1,8,1.5\n2,9,2.5\n3,5,3.5\n");
    const struct source_options items = SOURCE_AT(path, .text.id_column = "item");
    sources_assert_values(items, 4, 1, (float[]){0.5F, 1.5F, 2.5F, 3.5F});
    sources_assert_ids(items, 4, (int64_t[]){7, 8, 9, 5});
    sources_assert_values(SOURCE_AT(path, .text.skip_columns = "none"), 4, 2,
                          (float[]){7, 0.5F, 8, 1.5F, 9, 2.5F, 5, 3.5F});
    path = files_write_table("table.npy", 2, 3, values);
    sources_assert_refused(SOURCE_AT(path, .text.skip_columns = "1"), STATUS_BAD_REQUEST,
                           "not text");
}
END_TEST

START_TEST(whole_numbers_that_repeat_are_values)
{
    sources_assert_values(SOURCE_AT(write_text("0.5,7,1.0\n1,3,0.0\n2,7,1.0\n3,5,2.5\n")), 4, 3,
                          (float[]){0.5F, 7, 1, 1, 3, 0, 2, 7, 1, 3, 5, 2.5F});
    sources_assert_values(SOURCE_AT(write_text("[1, 0.5]\n[1, 2.5]\n")), 2, 2,
                          (float[]){1, 0.5F, 1, 2.5F});
    sources_assert_values(SOURCE_AT(write_text("1,2\n2,4\n3,6\n4,8\n")), 4, 2,
                          (float[]){1, 2, 2, 4, 3, 6, 4, 8});
}
END_TEST

START_TEST(a_first_word_with_a_hash_is_no_comment)
{
    static const char *const texts[][2] = {
        {"# 0.5 -1.25\n1999 3 40\nfig 0.125 -6.5\n", "#|1999|fig"},
        {"#a,0.5,-1.25\n#b,3,40.0\n1999,0.125,-6.5\n", "#a|#b|1999"}};
    const struct source_options options = SOURCE_AT(write_text(texts[_i][0]));
    sources_assert_values(options, 3, 2, values);
    sources_assert_words(options, texts[_i][1]);
}
END_TEST

START_TEST(utf16_is_read)
{
    static const uint16_t text[] = u"\ufeffk\u00f6nig\t0.5\t-1.25\t3\r\nb\t40\t0.125\t-6.5\r\n";
    const char *path = files_write("table.txt", text, sizeof text - 2);
    sources_assert_values(SOURCE_AT(path), 2, 3, values);
    struct labels labels = labels_of(SOURCE_AT(path));
    ck_assert_int_eq(find(&labels, "k\xc3\xb6nig"), 0);
    labels_free(&labels);
    sources_assert_unreadable(SOURCE_AT(files_write("cut.txt", text, sizeof text - 3)), "UTF-16");
}
END_TEST

START_TEST(any_token_is_a_word)
{
    static const char *const words[] = {"the",  ",",   "\"",  "#",        ";",   ". . .",
                                        "2008", "nan", "[",   "at a@b.c", "the", "of",
                                        "to",   "in",  "and", "is"};
    char text[512];
    char *end = text;
    float expected[32];
    for (int i = 0; i < 16; i++) {
        end += sprintf(end, "%s %d.5 -%d\n", words[i], i, i + 1);
        expected[2 * (size_t)i] = (float)i + 0.5F;
        expected[2 * i + 1] = (float)-(i + 1);
    }
    sources_assert_values(SOURCE_AT(write_text(text)), 16, 2, expected);
    struct labels labels = labels_of(SOURCE_AT(write_text(text)));
    for (int i = 0; i < 16; i++) {
        ck_assert_str_eq(labels_name(&labels, (uint64_t)i).start, words[i]);
        ck_assert_int_eq(find(&labels, words[i]), i == 10 ? 0 : i);
    }
    ck_assert(find(&labels, "th") == -1 && !labels_name(&labels, 16).start);
    labels_free(&labels);
}
END_TEST

static const struct {
    const char *text;
    const char *words;
    struct source_options options;
} worded[] = {
    {.text = "\"V1\" \"V2\" \"V3\"\n\"fig\" 0.5 -1.25 3\n\"a \\\"b\" 40 0.125 -6.5\n", "fig|a \"b"},
    {.text = "\"fig\" 0.5 -1.25 3\nkiwi 40 0.125 -6.5\n", "\"fig\"|kiwi"},
    {.text = "fig 0.5 -1.25 3\n\"blood orange\" 40 0.125 -6.5\n", "fig|blood orange"},
    {.text = "2 3\nfig 0.5 -1.25 3 \n  40 0.125 -6.5 \n", "fig| "},
    {.text = "2 3\nroute 66 0.5 -1.25 3\nfig 40 0.125 -6.5\n", "route 66|fig"},
    {.text = "fig,0.5|-1.25|3\nkiwi,40.0|0.125|-6.5\n", "fig|kiwi"},
    {"007,0.5,-1.25,3\n7,40,0.125,-6.5\n", "007|7", {.keys = SOURCE_KEYS_STRING}},
    {"x,y,z,id\n0.5,-1.25,3,B01\n40,0.125,-6.5,2\n", "B01|2", {.keys = SOURCE_KEYS_STRING}},
    {"0.5,1,-1.25,3\n40,2,0.125,-6.5\n",
     "1|2",
     {.keys = SOURCE_KEYS_STRING, .text.id_column = "2"}},
};

START_TEST(words_are_what_their_writer_meant)
{
    struct source_options options = worded[_i].options;
    options.path = write_text(worded[_i].text);
    sources_assert_values(options, 2, 3, values);
    sources_assert_words(options, worded[_i].words);
}
END_TEST

START_TEST(strings_beside_a_matrix_are_its_keys)
{
    static const char *const lists[][2] = {
        {"007\n7 # a,\u00e9\n"},
        {"\xef\xbb\xbfitem_id\r\n007 \r\n\r\n\"7 # a,\u00e9\"\r\n"},
        {"sku\n007\n\"7 # a,\u00e9\"", "SKU"},
        {"n,sku\n1,007\n2,\"7 # a,\u00e9\"\n", "sku"},
        {"1\t007\n2\t7 # a,\u00e9\n", "2"},
    };
    struct source_options options =
        SOURCE_AT(files_write("rows.csv", "0.5,1\n2,3\n", 10), .keys = SOURCE_KEYS_STRING);
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        options.ids_path = write_text(lists[i][0]);
        options.text.id_column = lists[i][1];
        sources_assert_words(options, "007|7 # a,\u00e9");
    }
    sources_assert_values(options, 2, 2, (float[]){0.5F, 1, 2, 3});
    write_text("1,a\n2,\n");
    sources_assert_unreadable(options, "line 2: it has no key");
    options.text.id_column = NULL;
    write_text("a\nb\nc\n");
    sources_assert_unreadable(options, "has 3 ids");
    options.keys = SOURCE_KEYS_AUTO;
    sources_assert_unreadable(options, "set keys to string");
    options.ids_path =
        files_write_npy_raw("ids.npy", 1, "{'descr': '<U2', 'fortran_order': False, 'shape': (2,)}",
                            U"a\0\u00e9\U0001f95d", 16);
    sources_assert_refused(options, STATUS_BAD_REQUEST, "set keys to string");
    options.keys = SOURCE_KEYS_STRING;
    sources_assert_words(options, "a|\u00e9\U0001f95d");
}
END_TEST

/* Lines cross the pieces of the index at every place, and ranges start anywhere. */
START_TEST(a_large_file_is_read_in_any_ranges)
{
    enum {
        ROWS = 60000,
        RANGE = 7001
    };
    char *text = malloc((size_t)ROWS * 40);
    char *end = text;
    for (int row = 0; row < ROWS; row++)
        end += sprintf(end, "w%d %d.5 -%d\n%s", row, row, row + 1, row % 10 == 9 ? "\r\n" : "");
    struct workers *workers = workers_open(3);
    const struct source_options options = SOURCE_AT(write_text(text), .workers = workers);
    struct source source = sources_open(options);
    struct labels labels = labels_of(options);
    struct status status;
    static float rows[RANGE][2];
    ck_assert_uint_eq(source.rows, ROWS);
    for (uint64_t first = 0; first < ROWS; first += RANGE) {
        const uint64_t count = min_u64(RANGE, ROWS - first);
        ASSERT_OK(
            source_read_rows(&source, first, count, row_format_of(ROW_FLOAT32, 2), rows, &status),
            &status);
        for (uint64_t i = 0, row = first; i < count; i++, row++)
            if (rows[i][0] != (float)row + 0.5F || rows[i][1] != -(float)(row + 1) ||
                strtoull(labels_name(&labels, row).start + 1, NULL, 10) != row)
                ck_abort_msg("row %d is wrong", (int)row);
    }
    labels_free(&labels);
    source_close(&source);
    sprintf(end, "last 1\n");
    sources_assert_unreadable(SOURCE_AT(write_text(text), .workers = workers), "line 66001: ");
    workers_close(workers);
    free(text);
}
END_TEST

/* Half of the numbers lie at or next to the middle between two floats. */
START_TEST(numbers_are_rounded_once)
{
    for (uint64_t i = 0; i < 200000; i++) {
        const uint64_t bits = (i + 1) * UINT64_C(0x9e3779b97f4a7c15);
        const float low = ldexpf((float)(bits >> 40), (int)(bits % 250) - 160);
        const double real = i % 2 ? low : ((double)low + nextafterf(low, INFINITY)) / 2;
        char text[64];
        const int length = sprintf(text, i % 3 ? "%.*e" : "%.*g", (int)(bits >> 8 & 0xff) % 22,
                                   i % 5 ? real : -real);
        float value;
        if (number_real(text, text + length, '.', &value) != NUMBER_OK ||
            float_bits(value) != float_bits(strtof(text, NULL)))
            ck_abort_msg("%s is read as %a", text, value);
    }
    /* Just above the middle between two floats, which is the nearest double. */
    sources_assert_values(SOURCE_AT(write_text("1.0000000596046448 1.0000000596046448\n")), 1, 2,
                          (float[]){0x1.000002p0F, 0x1.000002p0F});
}
END_TEST

/* Values of every short length, next to the middle between two floats, before another. */
START_TEST(short_values_are_rounded_once)
{
    for (uint64_t i = 0; i < 200000; i++) {
        const uint64_t bits = (i + 1) * UINT64_C(0x9e3779b97f4a7c15);
        const double real = ldexp((double)(bits >> 39 | 1), -21 - (int)(i % 7));
        char text[64];
        const int length =
            sprintf(text, "%.*f 0.00097656250000", (int)(i % 16), i % 3 ? real : -real);
        const char *at = text;
        float run[2];
        if (number_scan_run(&at, text + length, '.', ' ', run, 2) != 2 || at != text + length ||
            float_bits(run[0]) != float_bits(strtof(text, NULL)) || run[1] != 0x1p-10F)
            ck_abort_msg("%s is read as %a", text, run[0]);
    }
}
END_TEST

SUITE(text)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_loop_test(tests, every_way_of_saving_gives_the_same_table, 0,
                        sizeof saved / sizeof *saved);
    tcase_add_loop_test(tests, a_faulty_or_ambiguous_file_is_refused, 0,
                        sizeof faulty / sizeof *faulty);
    tcase_add_test(tests, arguments_settle_what_is_ambiguous);
    tcase_add_test(tests, whole_numbers_that_repeat_are_values);
    tcase_add_loop_test(tests, a_first_word_with_a_hash_is_no_comment, 0, 2);
    tcase_add_test(tests, utf16_is_read);
    tcase_add_test(tests, any_token_is_a_word);
    tcase_add_loop_test(tests, words_are_what_their_writer_meant, 0,
                        sizeof worded / sizeof *worded);
    tcase_add_test(tests, strings_beside_a_matrix_are_its_keys);
    tcase_add_test(tests, a_large_file_is_read_in_any_ranges);
    tcase_add_test(tests, numbers_are_rounded_once);
    tcase_add_test(tests, short_values_are_rounded_once);
}
