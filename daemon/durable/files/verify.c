/* An LMDB file starts with two meta pages, for the last commit and the one before. Each has the
 * roots of two trees: one of the records, and one of the free pages, whose keys are the commits
 * that freed them. Three facts stand in for checksums:
 *
 * - Each page is used once: by one of the trees, or as a free page.
 * - A page's nodes fill its end exactly, and a tree has what its meta page counts.
 * - Every commit but the first frees a page, so a tree of free pages tells which commit made it.
 *
 * A commit that a power cut has torn has written only pages that both earlier commits hold free. */
#include "daemon/durable/files/verify.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <lmdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/disk.h"
#include "common/base/log.h"
#include "common/base/portable.h"

#define MAGIC 0xBEEFC0DE
#define NO_PAGE UINT64_MAX

enum {
    DATA_VERSION = 1,
    META_PAGES = 2,
    LEAST_PAGE_BYTES = 4096,
    MOST_PAGE_BYTES = 32768,
    MOST_DEPTH = 32,
    MOST_KEY_BYTES = 511,

    PAGE_BRANCH = 1,
    PAGE_LEAF = 2,
    PAGE_OVERFLOW = 4,
    PAGE_META = 8,
    NODE_OVERFLOWS = 1,
};

struct page {
    uint64_t number;
    uint16_t unused;
    uint16_t flags;
    union {
        struct {
            uint16_t lower; /* where the nodes' offsets end, which follow this header */
            uint16_t upper; /* where the nodes start */
        };
        uint32_t run; /* the pages of an overflowing value */
    };
};

/* Its key follows, and in a leaf its value or that value's page. In a branch, the first three
 * fields are a child's page. */
struct node {
    uint16_t low;
    uint16_t high;
    uint16_t flags;
    uint16_t key_bytes;
};

struct tree_counts {
    uint64_t branches;
    uint64_t leaves;
    uint64_t overflows;
    uint64_t entries;
};

struct tree {
    uint32_t page_bytes; /* in the tree of free pages */
    uint16_t flags;
    uint16_t depth;
    struct tree_counts counts;
    uint64_t root;
};

struct meta {
    struct page page;
    uint32_t magic;
    uint32_t version;
    uint64_t address;
    uint64_t map_bytes;
    struct tree free;
    struct tree records;
    uint64_t last_page;
    uint64_t commit;
};

struct log_file {
    int descriptor;
    const uint8_t *map;
    uint64_t bytes;
    uint32_t page_bytes;
    uint32_t *used; /* a bit a page */
    verify_record *is_sound;
};

/* A walk through the trees of one meta page. */
struct audit {
    const struct log_file *file;
    const struct meta *meta;
    uint64_t used_pages;
    uint64_t freed_by[2]; /* the last two keys of the tree of free pages */
    bool misplaced;
    const char *fault;
    uint64_t page; /* that has the fault */

    bool in_free;
    struct tree_counts counts;
    struct bytes previous; /* the last key, of a leaf or of a branch */
    bool after_branch;
};

static uint64_t number_at(const void *data)
{
    uint64_t number;
    memcpy(&number, data, sizeof number);
    return number;
}

static const struct page *page_at(const struct log_file *file, uint64_t number)
{
    return (const void *)(file->map + number * file->page_bytes);
}

static const struct meta *meta_at(const struct log_file *file, uint64_t number)
{
    return (const void *)page_at(file, number);
}

static bool fault(struct audit *audit, const char *what)
{
    audit->fault = what;
    return false;
}

static bool use_page(struct audit *audit, uint64_t number)
{
    if (number < META_PAGES || number > audit->meta->last_page)
        return fault(audit, "names a page that is not there");
    if (bitmap_get(audit->file->used, number))
        return fault(audit, "names a page that has another use");
    bitmap_put(audit->file->used, number, true);
    audit->used_pages++;
    return true;
}

static bool enter_page(struct audit *audit, uint64_t number, uint16_t flags)
{
    if (!use_page(audit, number))
        return false;
    const struct page *page = page_at(audit->file, number);
    if (page->number == number && page->flags == flags)
        return true;
    audit->page = number;
    return fault(audit, "has a wrong header");
}

static uint64_t value_bytes(const struct node *node)
{
    return node->low | (uint64_t)node->high << 16;
}

static uint64_t node_bytes(const struct node *node, bool leaf)
{
    const uint64_t value = node->flags == NODE_OVERFLOWS ? sizeof(uint64_t) : value_bytes(node);
    return round_up(sizeof *node + node->key_bytes + (leaf ? value : 0), 2);
}

static const struct node *node_at(const struct page *page, uint64_t offset)
{
    return (const void *)((const uint8_t *)page + offset);
}

static const uint16_t *offsets_of(const struct page *page)
{
    return (const void *)(page + 1);
}

/* Returns their number, or 0 unless they are the very nodes that fill the page's end. */
static size_t count_nodes(const struct page *page, uint32_t page_bytes)
{
    if (page->lower % 2 || page->upper % 2 || page->lower < sizeof *page ||
        page->lower > page->upper || page->upper > page_bytes)
        return 0;
    const size_t count = (page->lower - sizeof *page) / sizeof(uint16_t);
    uint32_t starts[MOST_PAGE_BYTES / 32];
    memset(starts, 0, page_bytes / 8);
    for (size_t i = 0; i < count; i++)
        if (offsets_of(page)[i] <= page_bytes - sizeof(struct node))
            bitmap_put(starts, offsets_of(page)[i], true);
    size_t found = 0;
    uint64_t at = page->upper;
    for (; at < page_bytes && bitmap_get(starts, at); found++)
        at += node_bytes(node_at(page, at), page->flags == PAGE_LEAF);
    return at == page_bytes && found == count ? count : 0;
}

static int compare_keys(const struct audit *audit, struct bytes a, struct bytes b)
{
    if (audit->in_free)
        return (number_at(a.data) > number_at(b.data)) - (number_at(a.data) < number_at(b.data));
    const int order = memcmp(a.data, b.data, min_u64(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

/* A branch's key lies above all before it, and at most at the next leaf's first. */
static bool pass_key(struct audit *audit, struct bytes key, bool of_branch)
{
    if (audit->in_free ? key.size != sizeof(uint64_t) || number_at(key.data) == 0
                       : key.size == 0 || key.size > MOST_KEY_BYTES)
        return fault(audit, "has a malformed key");
    const bool placed =
        !audit->previous.data || compare_keys(audit, audit->previous, key) < audit->after_branch;
    audit->previous = key;
    audit->after_branch = of_branch;
    audit->misplaced |= !placed;
    return placed || !audit->in_free || fault(audit, "has keys out of order");
}

static bool follow_overflow(struct audit *audit, struct bytes *value)
{
    const uint64_t first = number_at(value->data);
    if (!enter_page(audit, first, PAGE_OVERFLOW))
        return false;
    const struct page *page = page_at(audit->file, first);
    if (sizeof *page + value->size > (uint64_t)page->run * audit->file->page_bytes)
        return fault(audit, "has a value that is longer than its pages");
    for (uint64_t i = 1; i < page->run; i++)
        if (!use_page(audit, first + i))
            return false;
    audit->counts.overflows += page->run;
    value->data = page + 1;
    return true;
}

/* A count, and so many pages in falling order. */
static bool pass_free_pages(struct audit *audit, struct bytes key, struct bytes list)
{
    const uint64_t words = list.size / sizeof(uint64_t);
    if (words == 0 || number_at(list.data) >= words)
        return fault(audit, "has a malformed list of free pages");
    uint64_t above = NO_PAGE;
    for (uint64_t i = 1; i <= number_at(list.data); i++) {
        const uint64_t number = number_at((const uint8_t *)list.data + i * sizeof number);
        if (number >= above)
            return fault(audit, "has a list of free pages that is out of order");
        if (!use_page(audit, number))
            return false;
        above = number;
    }
    audit->freed_by[0] = audit->freed_by[1];
    audit->freed_by[1] = number_at(key.data);
    return true;
}

static bool pass_entry(struct audit *audit, const struct node *node)
{
    const struct bytes key = {node + 1, node->key_bytes};
    struct bytes value = {(const uint8_t *)key.data + key.size, value_bytes(node)};
    if (node->flags > NODE_OVERFLOWS)
        return fault(audit, "has a malformed entry");
    if (!pass_key(audit, key, false) || (node->flags && !follow_overflow(audit, &value)))
        return false;
    audit->counts.entries++;
    if (audit->in_free)
        return pass_free_pages(audit, key, value);
    return node->flags || audit->file->is_sound(key, value) ||
           fault(audit, "has a record that fails its checksum");
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MOST_DEPTH deep */
static bool pass_page(struct audit *audit, uint64_t number, unsigned depth)
{
    const bool leaf = depth == 1;
    if (!enter_page(audit, number, leaf ? PAGE_LEAF : PAGE_BRANCH))
        return false;
    const struct page *page = page_at(audit->file, number);
    const size_t count = count_nodes(page, audit->file->page_bytes);
    audit->page = number;
    if (count < (leaf || audit->in_free ? 1U : 2U))
        return fault(audit, "has entries that do not fit it");
    ++*(leaf ? &audit->counts.leaves : &audit->counts.branches);
    for (size_t i = 0; i < count; i++) {
        const struct node *node = node_at(page, offsets_of(page)[i]);
        audit->page = number;
        if (!leaf && i > 0 && !pass_key(audit, (struct bytes){node + 1, node->key_bytes}, true))
            return false;
        if (leaf ? !pass_entry(audit, node)
                 : !pass_page(audit, value_bytes(node) | (uint64_t)node->flags << 32, depth - 1))
            return false;
    }
    return true;
}

static bool pass_tree(struct audit *audit, const struct tree *tree)
{
    const uint64_t meta_page = audit->meta != meta_at(audit->file, 0);
    audit->in_free = tree == &audit->meta->free;
    audit->counts = (struct tree_counts){0};
    audit->previous = (struct bytes){0};
    audit->page = meta_page;
    if ((audit->in_free ? (tree->flags & ~MDB_NOSUBDIR) != MDB_INTEGERKEY : tree->flags != 0) ||
        tree->depth > MOST_DEPTH || (tree->depth == 0) != (tree->root == NO_PAGE))
        return fault(audit, "describes a malformed tree");
    if (audit->meta->last_page < META_PAGES - 1 ||
        audit->meta->last_page >= audit->file->bytes / audit->file->page_bytes)
        return fault(audit, "names a last page outside the file");
    if (tree->depth > 0 && !pass_page(audit, tree->root, tree->depth))
        return false;
    audit->page = meta_page;
    return memcmp(&audit->counts, &tree->counts, sizeof tree->counts) == 0 ||
           fault(audit, "counts other pages or entries than there are");
}

/* As its trees tell it. */
static uint64_t commit_of(const struct audit *audit)
{
    return audit->freed_by[1] ? audit->freed_by[1] : audit->meta->records.root != NO_PAGE;
}

static struct audit audit_free_pages(const struct log_file *file, uint64_t index)
{
    struct audit audit = {.file = file, .meta = meta_at(file, index)};
    memset(file->used, 0, bitmap_words(file->bytes / file->page_bytes) * sizeof *file->used);
    pass_tree(&audit, &audit.meta->free);
    return audit;
}

static struct audit audit_meta(const struct log_file *file, uint64_t index)
{
    struct audit audit = audit_free_pages(file, index);
    if (!audit.fault)
        pass_tree(&audit, &audit.meta->records);
    return audit;
}

static bool is_consistent(const struct audit *audit)
{
    return !audit->fault && commit_of(audit) == audit->meta->commit;
}

/* Trees are believed over their meta page's number only if they account for every page, and hold
 * the pages of the commit before, which no commit uses again at once. */
static uint64_t true_commit(const struct audit *audit)
{
    const uint64_t commit = commit_of(audit);
    const bool exact = !audit->fault &&
                       audit->used_pages + META_PAGES == audit->meta->last_page + 1 &&
                       (commit <= 2 || audit->freed_by[0] == commit - 1);
    return exact ? commit : audit->meta->commit;
}

static enum status_code refuse(uint64_t page, const char *what, struct status *status)
{
    return status_fail(status, STATUS_BAD_FILE, "the log is damaged: page %" PRIu64 " %s", page,
                       what);
}

static enum status_code refuse_short(const struct log_file *file, struct status *status)
{
    return status_fail(status, STATUS_BAD_FILE, "the log is cut short, at %" PRIu64 " bytes",
                       file->bytes);
}

static enum status_code mend(const struct log_file *file, uint64_t index, uint64_t commit,
                             struct status *status)
{
    if (meta_at(file, index)->commit == commit)
        return STATUS_OK;
    log_write(LOG_LEVEL_WARNING,
              "state directory: page %" PRIu64 " of the log calls commit %" PRIu64
              " number %" PRIu64 "; mending that. Check the disk",
              index, commit, meta_at(file, index)->commit);
    TRY(disk_write(file->descriptor, index * file->page_bytes + offsetof(struct meta, commit),
                   &commit, sizeof commit, status));
    return disk_sync(file->descriptor, status);
}

static enum status_code check_commits(const struct log_file *file, bool *misplaced,
                                      struct status *status)
{
    struct audit audits[META_PAGES];
    uint64_t commits[META_PAGES] = {meta_at(file, 0)->commit, meta_at(file, 1)->commit};
    unsigned last = commits[1] > commits[0];
    audits[last] = audit_meta(file, last);
    audits[!last] = audit_free_pages(file, !last); /* Its records nearly never matter. */
    if (!is_consistent(&audits[0]) || !is_consistent(&audits[1])) {
        audits[!last] = audit_meta(file, !last);
        for (int i = 0; i < META_PAGES; i++)
            commits[i] = true_commit(&audits[i]);
        last = commits[1] > commits[0];
    }
    const struct audit *audit = &audits[last];
    if (audit->meta->last_page >= file->bytes / file->page_bytes)
        return refuse_short(file, status);
    if (audit->fault)
        return refuse(audit->page, audit->fault, status);
    if (commit_of(audit) != commits[last] || commits[last] % META_PAGES != last ||
        commits[!last] + (commits[last] > 0) != commits[last])
        return refuse(last, "may not have the last commit", status);
    *misplaced = audit->misplaced;
    TRY(mend(file, 0, commits[0], status));
    return mend(file, 1, commits[1], status);
}

static enum status_code check_map(struct log_file *file, bool *misplaced, struct status *status)
{
    const uint32_t bytes = file->page_bytes = meta_at(file, 0)->free.page_bytes;
    if (bytes < LEAST_PAGE_BYTES || bytes > MOST_PAGE_BYTES || (bytes & (bytes - 1)) != 0)
        return refuse(0, "is no meta page", status);
    if (file->bytes / bytes < META_PAGES)
        return refuse_short(file, status);
    for (uint64_t i = 0; i < META_PAGES; i++) {
        const struct meta *meta = meta_at(file, i);
        if (meta->page.flags != PAGE_META || meta->magic != MAGIC ||
            meta->version != DATA_VERSION || meta->free.page_bytes != bytes)
            return refuse(i, "is no meta page", status);
    }
    file->used = calloc(bitmap_words(file->bytes / bytes), sizeof *file->used);
    if (!file->used)
        return disk_fail(ENOMEM, "check the log", status);
    const enum status_code code = check_commits(file, misplaced, status);
    free(file->used);
    return code;
}

static enum status_code check_file(struct log_file *file, bool *misplaced, struct status *status)
{
    struct stat info;
    if (fstat(file->descriptor, &info) != 0)
        return disk_fail(errno, "open the log", status);
    file->bytes = (uint64_t)info.st_size;
    if (file->bytes < LEAST_PAGE_BYTES)
        return refuse_short(file, status);
    void *map = mmap(NULL, file->bytes, PROT_READ, MAP_SHARED, file->descriptor, 0);
    if (map == MAP_FAILED)
        return disk_fail(errno, "map the log", status);
    file->map = map;
    const enum status_code code = check_map(file, misplaced, status);
    munmap(map, file->bytes);
    return code;
}

enum status_code verify_log(const char *path, verify_record *is_sound, bool *misplaced,
                            struct status *status)
{
    struct log_file file = {.descriptor = open(path, O_RDWR | O_CLOEXEC), .is_sound = is_sound};
    if (file.descriptor < 0)
        return disk_fail(errno, "open the log", status);
    const enum status_code code = check_file(&file, misplaced, status);
    close(file.descriptor);
    return code;
}
