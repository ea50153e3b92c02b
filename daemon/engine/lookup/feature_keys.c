/* Where a feature's string keys become ids. */
#include "daemon/engine/keys.h"
#include "daemon/engine/lookup/feature.h"

/* The brief lock does not cover attributes. A held table's locks keep writes to its whole out, but
 * not the growth of its arrays. */
void feature_find_keys(const struct lane *lane, struct feature *feature, enum table_lock taken)
{
    struct table *table = table_whole(feature->table);
    if (!feature->key_ids || feature_failed(feature) || feature->table->dropped ||
        !table->host.keyed ||
        (feature->keys_table == table && feature->keys_version == table->version))
        return;
    const bool locks = taken == TABLE_BRIEF || table != feature->table;
    if (locks)
        table_read_lock(table, TABLE_HOST);
    keys_find_all(lane, table, &feature->given_ids, feature->key_ids);
    if (locks)
        table_read_unlock(table, TABLE_HOST);
    feature->keys_table = table;
    feature->keys_version = table->version;
    feature->gather.ids.data = feature->given_ids.data = feature->key_ids;
    feature->given_ids.memory = MEMORY_PINNED;
    feature->gather.locations = NULL;
}
