// The daemon's memory in this process. What gathers need not write is mapped for reading alone, so
// that a stray kernel of the model faults, and damages no table.
#include "kernels/cuda/attached/reader.cuh"

namespace
{

status_code check(CUresult result, const char *function, status *failure)
{
    const char *text = nullptr;
    if (result == CUDA_SUCCESS)
        return STATUS_OK;
    DRIVER(cuGetErrorString)(result, &text);
    return status_fail(failure, STATUS_OUT_OF_MEMORY, "cannot map a table: %s failed: %s", function,
                       text ? text : "an unknown error");
}

#define CALL(function, ...) check(DRIVER(function)(__VA_ARGS__), #function, failure)

CUdeviceptr address_of(const gpu_mapping &mapping, uint64_t offset)
{
    return reinterpret_cast<CUdeviceptr>(mapping.data + offset);
}

status_code map_piece(int descriptor, uint64_t bytes, gpu_mapping &mapping, status *failure)
{
    CUmemGenericAllocationHandle handle;
    TRY(CALL(cuMemImportFromShareableHandle, &handle,
             reinterpret_cast<void *>(intptr_t{descriptor}),
             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    const status_code code =
        CALL(cuMemMap, address_of(mapping, mapping.mapped_bytes), bytes, 0, handle, 0);
    DRIVER(cuMemRelease)(handle); // The mapping keeps the memory.
    mapping.mapped_bytes += code == STATUS_OK ? bytes : 0;
    return code;
}

status_code ending(status *failure)
{
    return status_fail(failure, STATUS_UNAVAILABLE, "the process is ending");
}

} // namespace

status_code gpu_reader_map_pieces(gpu_reader *reader, const gpu_pieces *pieces,
                                  const int *descriptors, gpu_mapping *mapping, status *failure)
{
    const exit_guard guard;
    if (!guard)
        return ending(failure);
    const reader_scope scope(reader);
    if (!mapping->data) {
        CUdeviceptr base;
        TRY(CALL(cuMemAddressReserve, &base, pieces->memory_bytes, REGION_UNIT, 0, 0));
        *mapping = {reinterpret_cast<uint8_t *>(base), pieces->memory_bytes};
    }
    for (uint32_t i = 0; i < pieces->count; i++)
        TRY(map_piece(descriptors[i], pieces->bytes[i], *mapping, failure));
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, reader->ordinal},
                                    pieces->writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                     : CU_MEM_ACCESS_FLAGS_PROT_READ};
    return CALL(cuMemSetAccess, address_of(*mapping, pieces->offset),
                mapping->mapped_bytes - pieces->offset, &access, 1);
}

status_code gpu_reader_map_host(gpu_reader *reader, void *host, uint64_t bytes, bool writable,
                                gpu_mapping *mapping, status *failure)
{
    const exit_guard guard;
    if (!guard)
        return ending(failure);
    const reader_scope scope(reader);
    const unsigned flags = cudaHostRegisterMapped | (writable ? 0 : cudaHostRegisterReadOnly);
    TRY(cuda_status(cudaHostRegister(host, bytes, flags), "cannot pin shared memory", failure));
    *mapping = {nullptr, bytes, 0, host};
    return cuda_status(cudaHostGetDevicePointer(&mapping->data, host, 0),
                       "cannot reach shared memory", failure);
}

void gpu_reader_unmap(gpu_reader *reader, gpu_mapping *mapping)
{
    if (const exit_guard guard; guard && (mapping->host || mapping->data)) {
        const reader_scope scope(reader);
        if (mapping->host)
            cudaHostUnregister(mapping->host);
        else if (mapping->mapped_bytes > 0)
            DRIVER(cuMemUnmap)(address_of(*mapping, 0), mapping->mapped_bytes);
        if (!mapping->host)
            DRIVER(cuMemAddressFree)(address_of(*mapping, 0), mapping->bytes);
    }
    *mapping = {};
}
