/* One pass on the calling thread: the gather that follows reads far more. */
#include "kernels/cpu/cpu.h"

void cpu_sum_lengths(struct stream *stream, const struct length_sums *job)
{
    if (cpu_stream(stream)->failure.code == STATUS_OK)
        length_sums_on_host(*job);
}
