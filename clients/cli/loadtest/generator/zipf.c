/* Walker's alias method over the groups: each is a column of equal height, topped up by one other.
 */
#include "clients/cli/loadtest/generator/zipf.h"

#include <math.h>
#include <sys/param.h>

#include "common/base/random.h"

#define GROUP_SHARE 256

struct zipf_group {
    uint64_t first; /* rank */
    uint64_t width;
    double height; /* the share of its column that is its own */
    uint64_t other;
};

static uint64_t width_at(uint64_t rank, uint64_t rows)
{
    return MIN(MAX(rank / GROUP_SHARE, 1), rows - rank + 1);
}

static void weigh(struct zipf *zipf, double exponent)
{
    double total = 0;
    for (uint64_t i = 0, rank = 1; i < zipf->group_count; i++) {
        const uint64_t width = width_at(rank, zipf->rows);
        const double weight =
            (double)width * pow((double)rank + (double)(width - 1) / 2, -exponent);
        zipf->groups[i] = (struct zipf_group){rank, width, weight, i};
        total += weight;
        rank += width;
    }
    for (uint64_t i = 0; i < zipf->group_count; i++)
        zipf->groups[i].height *= (double)zipf->group_count / total;
}

/* A tall column that gives too much becomes a short one, and is topped up in its turn. */
static void level(struct zipf *zipf)
{
    struct zipf_group *groups = zipf->groups;
    uint64_t tall = 0;
    for (uint64_t next = 0; next < zipf->group_count; next++) {
        for (uint64_t low = next; low <= next && groups[low].height < 1 && groups[low].other == low;
             low = tall) {
            while (tall < zipf->group_count && groups[tall].height < 1)
                tall++;
            if (tall == zipf->group_count)
                return;
            groups[low].other = tall;
            groups[tall].height -= 1 - groups[low].height;
        }
    }
}

bool zipf_init(struct zipf *zipf, uint64_t rows, double exponent, struct arena *arena)
{
    *zipf = (struct zipf){.rows = rows};
    for (uint64_t rank = 1; rank <= rows; rank += width_at(rank, rows))
        zipf->group_count++;
    zipf->groups = arena_alloc(arena, zipf->group_count, sizeof *zipf->groups);
    if (!zipf->groups)
        return false;
    weigh(zipf, exponent);
    level(zipf);
    return true;
}

uint64_t zipf_draw(const struct zipf *zipf, uint64_t *random)
{
    const uint64_t bits = random_next(random);
    const uint64_t column = (bits >> 32) * zipf->group_count >> 32;
    const bool own = (double)(uint32_t)bits * 0x1p-32 < zipf->groups[column].height;
    const struct zipf_group *group = &zipf->groups[own ? column : zipf->groups[column].other];
    return zipf_id(group->first + random_below(random, group->width), zipf->rows);
}
