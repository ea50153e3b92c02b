/* The locks of caches.h. */
#include "daemon/store/device/caches.h"

#include "common/base/spin.h"

void caches_enter(struct caches *caches)
{
    pthread_rwlock_rdlock(&caches->layout);
}

void caches_leave(struct caches *caches)
{
    pthread_rwlock_unlock(&caches->layout);
}

void caches_await_users(struct caches *caches)
{
    pthread_rwlock_wrlock(&caches->layout);
    pthread_rwlock_unlock(&caches->layout);
}

/* Most turns are over before a sleeping thread could wake. */
static void lock_soon(pthread_mutex_t *mutex)
{
    for (struct spin spin = {0}; spin_turn(&spin, SPIN_NS);)
        if (pthread_mutex_trylock(mutex) == 0)
            return;
    pthread_mutex_lock(mutex);
}

void caches_begin_probing(struct caches *caches)
{
    lock_soon(&caches->next_to_probe);
    lock_soon(&caches->probing);
    pthread_mutex_unlock(&caches->next_to_probe);
}

void caches_end_probing(struct caches *caches)
{
    pthread_mutex_unlock(&caches->probing);
}
