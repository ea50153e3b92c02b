// See cuda_runtime.h.
#pragma once

#include <cuda_runtime.h>

namespace cub
{

// For operations of which 0 is the identity.
template <typename Value, unsigned Threads>
struct BlockScan {
    struct TempStorage {
    };

    explicit BlockScan(TempStorage &)
    {
    }

    template <typename Join>
    static Value before_this(Value own, Join join, Value &total)
    {
        const uint64_t *all = emulator_meet_block(own);
        Value before = total = 0;
        for (unsigned thread = 0; thread < Threads; thread++) {
            before = thread == threadIdx.x ? total : before;
            total = join(total, all[thread]);
        }
        return before;
    }

    template <size_t Count, typename Join>
    void InclusiveScan(Value (&in)[Count], Value (&out)[Count], Join join, Value &total)
    {
        Value reached = 0;
        for (const Value value : in)
            reached = join(reached, value);
        reached = before_this(reached, join, total);
        for (size_t i = 0; i < Count; i++)
            out[i] = reached = join(reached, in[i]);
    }

    template <size_t Count>
    void InclusiveSum(Value (&in)[Count], Value (&out)[Count], Value &total)
    {
        InclusiveScan(in, out, std::plus<Value>(), total);
    }

    void ExclusiveSum(Value in, Value &out, Value &total)
    {
        out = before_this(in, std::plus<Value>(), total);
    }
};

} // namespace cub
